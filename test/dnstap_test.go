package test

import (
	"fmt"
	"net"
	"sync"
	"testing"

	tap "github.com/dnstap/golang-dnstap"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
)

// listenForDnstap returns a function that tells whether a query to an upstream has been tapped.
func listenForDnstap(t *testing.T, addr string) func(upstream string) bool {
	listener, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	var upstreams sync.Map
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		reader, err := tap.NewReader(conn, &tap.ReaderOptions{Bidirectional: true})
		for frame := make([]byte, 1<<16); err == nil; {
			var n int
			var event tap.Dnstap
			if n, err = reader.ReadFrame(frame); err == nil && proto.Unmarshal(frame[:n], &event) == nil && event.Message.GetType() == tap.Message_FORWARDER_QUERY {
				upstreams.Store(fmt.Sprintf("%s:%d", net.IP(event.Message.ResponseAddress), event.Message.GetResponsePort()), true)
			}
		}
	}()
	return func(upstream string) bool {
		_, seen := upstreams.Load(upstream)
		return seen
	}
}

package harness

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

// Senders returns at least 60 UDP sockets to addr, from these addresses in turn. An empty one leaves the choice to the kernel.
func Senders(t testing.TB, addr string, from ...string) (conns []net.Conn) {
	for i := range max(60, len(from)) {
		conn, err := (&net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(from[i%len(from)])}}).Dial("udp", addr)
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		conns = append(conns, conn)
	}
	return conns
}

// Flood asks for new names under a zone, so many a second, and reads no response. See Blast.
func Flood(t testing.TB, conns []net.Conn, zone string, perSecond int) (stop func() int) {
	began := time.Now()
	return send(t, conns, func(sent int) []byte {
		time.Sleep(time.Until(began.Add(time.Duration(sent) * time.Second / time.Duration(perSecond))))
		packet, _ := Query(Unique(zone), dns.TypeA).Pack()
		return packet
	})
}

// Blast asks for one name as fast as a core can send, for two minutes at most. stop returns how many were sent.
func Blast(t testing.TB, conns []net.Conn, name string) (stop func() int) {
	packet, err := Query(name, dns.TypeA).Pack()
	require.NoError(t, err)
	return send(t, conns, func(int) []byte { return packet })
}

func send(t testing.TB, conns []net.Conn, next func(sent int) []byte) (stop func() int) {
	var stopping atomic.Bool
	limit, total := time.AfterFunc(2*time.Minute, func() { stopping.Store(true) }), make(chan int, 1)
	go func() {
		sent := 0
		for ; !stopping.Load(); sent++ {
			_, _ = conns[sent%len(conns)].Write(next(sent))
		}
		total <- sent
	}()
	stop = sync.OnceValue(func() int {
		limit.Stop()
		stopping.Store(true)
		return <-total
	})
	t.Cleanup(func() { stop() })
	return stop
}

// AskFrom asks addr for a name's address, from an address of this machine.
func AskFrom(from, addr, name string) Who {
	client := dns.Client{Timeout: ClientTimeout, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(from)}}}
	response, _, _ := client.Exchange(Query(name, dns.TypeA), addr)
	return Identify(response)
}

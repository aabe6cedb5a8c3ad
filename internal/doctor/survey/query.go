package survey

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
)

// OwnLabel starts each outside name that doctor asks for, so that its queries can be told from those of clients.
const OwnLabel = "loopguard-doctor-"

// outsidePatience lets forward give up on one upstream and try another, and is within a client's 5 s.
const outsidePatience = 4500 * time.Millisecond

// Tally is how some queries fared. A denial is an answer too.
type Tally struct {
	Asked, Lost int
	Symptom     string // of a lost one: an rcode, or "no reply"
}

// Dead reports whether there were queries, and none was answered.
func (t Tally) Dead() bool { return t.Asked > 0 && t.Lost == t.Asked }

// query goes to a port of a pod, and counts towards a tally.
type query struct {
	port, name string
	tally      *Tally
}

// uncached returns a name in a zone that no cache holds.
func uncached(zone string) string {
	return dnsutil.Join(OwnLabel+strings.ToLower(rand.Text()[:10]), zone)
}

// askAll sends the queries at once. An error is about the way to the pod, and leaves the tallies as they were.
func (c *client) askAll(ctx context.Context, pod *corev1.Pod, queries []query, patience time.Duration) error {
	symptoms, err := within(ctx, c.timeout+patience, func(ctx context.Context) ([]string, error) {
		tunnel, err := c.dialPod(pod)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { tunnel.Close() })
		symptoms := make([]string, len(queries))
		var group errgroup.Group
		for i, q := range queries {
			group.Go(func() (err error) {
				symptoms[i], err = overTunnel(tunnel, i, q.port, func(stream io.ReadWriter) (string, error) { return askOne(stream, q.name, patience) })
				return err
			})
		}
		return symptoms, group.Wait()
	})
	if err != nil {
		return err
	}
	for i, q := range queries {
		if q.tally.Asked++; symptoms[i] != "" {
			q.tally.Lost, q.tally.Symptom = q.tally.Lost+1, symptoms[i]
		}
	}
	return nil
}

// askOne returns no symptom if there is an answer.
func askOne(stream io.ReadWriter, name string, patience time.Duration) (symptom string, err error) {
	frame, err := appendMessage(nil, new(dns.Msg).SetQuestion(name, dns.TypeA))
	if err != nil {
		return "", err
	}
	if _, err := stream.Write(frame); err != nil {
		return "", err
	}
	done := make(chan Read[*dns.Msg], 1)
	go func() { done <- read(readMessage(stream)) }()
	select {
	case <-time.After(patience):
		return "no reply", nil
	case reply := <-done:
		if reply.Err != nil || reply.Value.Rcode == dns.RcodeSuccess || reply.Value.Rcode == dns.RcodeNameError {
			return "", reply.Err
		}
		return dns.RcodeToString[reply.Value.Rcode], nil
	}
}

func appendMessage(frames []byte, message *dns.Msg) ([]byte, error) {
	packed, err := message.Pack()
	return append(binary.BigEndian.AppendUint16(frames, uint16(len(packed))), packed...), err
}

func readMessage(stream io.Reader) (*dns.Msg, error) {
	var length uint16
	if err := binary.Read(stream, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	packed := make([]byte, length)
	if _, err := io.ReadFull(stream, packed); err != nil {
		return nil, err
	}
	message := new(dns.Msg)
	return message, message.Unpack(packed)
}

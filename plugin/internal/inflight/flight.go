package inflight

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/reply"
)

var errPanicked = errors.New("forwarding panicked")

var flights = sync.Pool{New: func() any { return new(flight) }}

// flight is one question under way. Its first asker, the leader, forwards it on its own
// goroutine, with the flight as the writer. A flight that got a crowd is never reused.
type flight struct {
	dns.ResponseWriter // the leader's
	ctx                context.Context
	request            *dns.Msg // others may read it until the leader has landed

	next      *flight
	hash      uint64
	question  dns.Question
	route     Route
	startTick uint32
	probed    [SignCount]bool
	crowd     *crowd

	// Only the leader touches these.
	sent     dns.Msg
	sentOPT  dns.OPT
	extra    [1]dns.RR
	response *dns.Msg
}

// WriteMsg holds the response back until the leader knows who else needs it.
func (f *flight) WriteMsg(m *dns.Msg) error {
	f.response = m
	return nil
}

// privateRequest returns a request for forward, which changes its ID and OPT record while it works.
func (f *flight) privateRequest() *dns.Msg {
	if !isPlain(f.request) {
		return f.request.Copy()
	}
	f.sent = *f.request
	if opt := f.request.IsEdns0(); opt != nil {
		f.sentOPT = *opt
		f.extra[0] = &f.sentOPT
		f.sent.Extra = f.extra[:]
	}
	return &f.sent
}

func (t *Table) lead(b *bucket, f *flight) (rcode int, err error) {
	w, ctx, r, route := f.ResponseWriter, f.ctx, f.request, f.route

	result := outcome{rcode: dns.RcodeServerFailure, err: errPanicked}
	landed := false
	defer func() {
		if !landed {
			t.land(b, f, result)
		}
	}()
	result.rcode, result.err = route.ServeDNS(ctx, f, f.privateRequest())
	result.response = f.response
	landed = true

	switch rescued := t.land(b, f, result); {
	case rescued:
		return dns.RcodeSuccess, nil
	case result.response != nil:
		_, _ = reply.Write(w, result.response)
	case result.err != nil && ctx.Err() == nil:
		if route.Outdated(r.Question[0]) {
			return t.host.ServeDNS(ctx, w, r)
		}
		t.host.Suspect(Suspicion{Slow, route, r.Question[0], isTCP(w)})
	}
	return result.rcode, result.err
}

// land ends the leader's part in a flight, and reports whether a rescue has answered its client.
func (t *Table) land(b *bucket, f *flight, result outcome) (rescued bool) {
	b.mu.Lock()
	c := f.crowd
	if c == nil {
		b.unlink(f)
		b.mu.Unlock()
		*f = flight{}
		flights.Put(f)
		if result.timedOut() {
			t.evidence.addSilence()
		}
		return false
	}
	c.leaderLanded = true
	written := c.rescueWritten
	b.mu.Unlock()

	t.settle(b, f, c.leaderGroup, result.forSharing(f.ctx))
	if written != nil {
		<-written
	}
	return written != nil
}

func isTCP(w dns.ResponseWriter) bool {
	_, tcp := w.RemoteAddr().(*net.TCPAddr)
	return tcp
}

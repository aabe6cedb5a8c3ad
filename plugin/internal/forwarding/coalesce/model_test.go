package coalesce

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// The tests here run in synctest bubbles, whose clock is fake and which real sockets would stop. So they use a model of forward.

// fate is what becomes of one try. A delay past the read timeout is a loss.
type fate struct {
	delay time.Duration
	rcode int // or portClosed
}

const portClosed = -1

var (
	lost       = fate{delay: time.Hour}
	errRefused = errors.New("connection refused")
)

// model does as forward with policy sequential does: two tries for each upstream, and none begun after 5 s.
type model struct {
	upstreams   int
	readTimeout time.Duration
	fate        func(r *dns.Msg, upstream, try int) fate

	running sync.WaitGroup
	mu      sync.Mutex
	sends   int
}

func (m *model) Patience() time.Duration {
	return time.Duration(min(2*m.upstreams, int((5*time.Second+m.readTimeout-1)/m.readTimeout))) * m.readTimeout
}

func (m *model) forward(r *dns.Msg, maySend func(string) bool) reply.Result {
	result := reply.Result{Rcode: dns.RcodeServerFailure}
	for try, began := 0, time.Now(); try < 2*m.upstreams && time.Since(began) < 5*time.Second; try++ {
		if !maySend(fmt.Sprint(try % m.upstreams)) {
			break
		}
		m.mu.Lock()
		m.sends++
		m.mu.Unlock()
		f := m.fate(r, try%m.upstreams, try)
		time.Sleep(min(f.delay, m.readTimeout))
		switch {
		case f.delay > m.readTimeout:
			result.Err = os.ErrDeadlineExceeded
		case f.rcode == portClosed:
			result.Err = errRefused
		default:
			return reply.Result{Msg: respond(r, f.rcode)}
		}
	}
	return result
}

// respond spells out all that was asked, so that a response for another kind of query cannot pass.
func respond(r *dns.Msg, rcode int) *dns.Msg {
	m := new(dns.Msg).SetRcode(r, rcode)
	m.Answer = []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: r.Question[0].Name, Rrtype: dns.TypeTXT}, Txt: []string{fmt.Sprint(r.Extra)}}}
	return m
}

func (m *model) Start(_ context.Context, _ dns.ResponseWriter, r *dns.Msg, attempt reply.Attempt) {
	r = r.Copy()
	m.running.Go(func() { attempt.Finish(m.forward(r, attempt.MaySend)) })
}

type client struct {
	dns.ResponseWriter
	addr net.Addr
}

func (c client) RemoteAddr() net.Addr { return c.addr }

var (
	overUDP  = client{addr: &net.UDPAddr{}}
	overTCP  = client{addr: &net.TCPAddr{}}
	rejected = reply.Result{Rcode: dns.RcodeRefused, Err: errors.New("max_concurrent")}
)

func ask(g *Group, route Route, w dns.ResponseWriter, r *dns.Msg) reply.Result {
	q := g.Admit(context.Background(), w, r)
	if q == nil {
		return rejected
	}
	defer q.Close()
	q.Join(route, false)
	result, done := q.Wait(time.Hour)
	if !done {
		panic("a query has waited for an hour")
	}
	return result
}

func query(id int, name string, option byte) *dns.Msg {
	r := new(dns.Msg).SetQuestion(name, dns.TypeA)
	if r.Id = uint16(id); option > 0 {
		r.SetEdns0(1232, option%2 == 0).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte{option}}}
	}
	return r
}

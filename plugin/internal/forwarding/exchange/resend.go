package exchange

import (
	"slices"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
)

// maxResends leaves one query in 600 to wait for read_timeout, at 20% loss.
const maxResends = 3

// resend returns the try that repeats an open one, if one is due. That is when the first is late, and at each doubling of that time.
func (e *exchange) resend(first *try) *try {
	if !e.options.Resend || e.resends >= maxResends || !e.reached(first.began.Add(first.to.Late()<<e.resends)) {
		return nil
	}
	if !e.mayRepeat() {
		e.resends = maxResends
		return nil
	}
	if first.to.IsStream(e.tcp) && !e.reached(first.began.Add(first.to.LateOnStream()<<e.resends)) {
		return nil
	}

	// The same server comes first, which shows whether it has lost the query, unless it has gone quiet.
	// Another is one that the policy might have picked, and so never a standby.
	t, w := &try{to: first.to, spare: first.spare, repeats: first}, e.walkOf(first)
	if quiet := e.resends == 0 && first.to.Stall(); !w.inOrder && (quiet || e.resends == 1 || first.to.Down()) {
		at := slices.Index(w.servers, first.to)
		others := slices.Concat(w.servers[at+1:], w.servers[:at])
		if i := slices.IndexFunc(others, works); i >= 0 {
			t.to = others[i]
		}
	}
	if t.to.Down() || !e.group.Roomy() || !t.to.Spend(e.resends) {
		e.resends++
		return e.resend(first) // which sets the alarm for the next
	}
	// A stream repairs its own losses, unless a NAT has forgotten it, and then probably the whole pool. One new connection settles that.
	if t.newConnection = t.to == first.to && t.to.IsStream(e.tcp); t.newConnection {
		e.resends = maxResends
	}
	e.resends++
	return t
}

// mayRepeat is false for what is not safe to send twice, for a known loop, and for a copy: the query that leads it is resent.
func (e *exchange) mayRepeat() bool {
	qtype := e.r.Question[0].Qtype
	return e.query.Leads && qtype != dns.TypeAXFR && qtype != dns.TypeIXFR && e.route.Source != route.LastResort
}

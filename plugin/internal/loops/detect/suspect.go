package detect

import (
	"slices"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Healthy traffic shows every sign at times, so the probes that one sign causes for one forward are rationed.
const (
	suspectsPerSecond = 1
	suspectBurst      = 8 // the A and AAAA queries for a name under each of a pod's search domains
)

// Sign is what makes a query suspect. Each has its own allowance, so that a common one cannot use up a rare one's.
type Sign int

// The signs.
const (
	Repeated Sign = iota // the same question is already in flight
	Slow
	Failed
	PassedOver // forward went on to another upstream or forward, which is no sign of a loop
	hinted     // another server's probe points to a loop here
)

type source struct {
	forward string
	sign    Sign
}

// Suspect is a client's query that may have run into a loop, or an upstream that is down.
type Suspect struct {
	Sign     Sign
	Forward  int      // its place in the block
	SentTo   []string // as host:port
	Question dns.Question
	TCP      bool
}

// Suspect checks the upstreams, and probes just under the query's name, since any loop that holds the name holds that too.
// Only the upstreams that have been sent the name get such a probe.
func (d *Detector) Suspect(now time.Time, s Suspect) {
	if s.Sign != Repeated {
		d.doubt(now, s)
		d.syncOutages(now)
	}
	if s.Sign == PassedOver {
		return
	}
	forward, zone := &d.forwards[s.Forward], probe.DeepestZone(s.Question.Name)
	for _, target := range forward.Targets() {
		if slices.Contains(s.SentTo, target.Addr.String()) {
			d.suspect(now, s.Sign, verdict.Key{Forward: forward.ID, Upstream: target.Spec(), Zone: zone, Type: s.Question.Qtype}, s.TCP)
		}
	}
}

// askable replaces the types that cannot be asked for in a plain query, or would start a transfer.
func askable(qtype uint16) uint16 {
	switch qtype {
	case dns.TypeNone, dns.TypeAXFR, dns.TypeIXFR, dns.TypeOPT, dns.TypeTSIG, dns.TypeTKEY:
		return verdict.RoutineType
	}
	return qtype
}

func (d *Detector) suspect(now time.Time, sign Sign, key verdict.Key, tcp bool) {
	key.Type = askable(key.Type)
	from := source{key.Forward, sign}
	if d.allowance[from] == nil {
		d.allowance[from] = rate.NewLimiter(suspectsPerSecond, suspectBurst)
		if sign == hinted { // each such probe is a hint to the others in turn, so these may only double the routine ones
			d.allowance[from].SetLimitAt(now, rate.Every(d.interval))
		}
	}
	if d.exists(key) && !d.ledger.Covers(key) && d.asking(key) == nil && d.allowance[from].AllowN(now, 1) {
		d.send(now, key, tcp, suspected)
	}
}

package detect

import (
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// Healthy traffic shows every sign at times, so the probes that one sign causes for one forward are rationed.
const (
	suspectBurst = 8 // the A and AAAA queries for a name under each of a pod's search domains
	// One more is earned by this many queries, though at most once a second, and one by each minute.
	queriesPerProbe = 200
	timePerProbe    = time.Minute
)

// Sign is what makes a query suspect. Each has its own allowance, so that a common one cannot use up a rare one's.
type Sign int

// The signs.
const (
	Repeated Sign = iota // the same question is already in flight
	Slow
	Failed
	hinted // another server's probe points to a loop here
)

type source struct {
	forward string
	sign    Sign
}

type allowance struct {
	probes  float64
	at      time.Time
	queries uint64
}

// Suspect is a client's query that may have run into a loop.
type Suspect struct {
	Sign              Sign
	Forward, Upstream string // as in verdict.Key; the upstream has been sent the query's name
	Question          dns.Question
	TCP               bool
	Queries           uint64 // that the forward has had so far
}

// Suspect probes just under the query's name, since any loop that holds the name holds that too.
func (d *Detector) Suspect(now time.Time, s Suspect) {
	d.suspect(now, s.Sign, verdict.Key{Forward: s.Forward, Upstream: s.Upstream, Zone: probe.DeepestZone(s.Question.Name), Type: s.Question.Qtype}, s.TCP, s.Queries)
}

// askable replaces the types that cannot be asked for in a plain query, or would start a transfer.
func askable(qtype uint16) uint16 {
	switch qtype {
	case dns.TypeNone, dns.TypeAXFR, dns.TypeIXFR, dns.TypeOPT, dns.TypeTSIG, dns.TypeTKEY:
		return verdict.RoutineType
	}
	return qtype
}

func (d *Detector) suspect(now time.Time, sign Sign, key verdict.Key, tcp bool, queries uint64) {
	key.Type = askable(key.Type)
	from := source{key.Forward, sign}
	a := d.refill(now, from, queries)
	if a.probes >= 1 && d.exists(key) && !d.ledger.Covers(key) && d.asking(key) == nil {
		a.probes--
		d.send(now, key, tcp, suspected)
	}
	d.allowance[from] = a
}

func (d *Detector) refill(now time.Time, from source, queries uint64) allowance {
	a, known := d.allowance[from]
	if !known {
		return allowance{suspectBurst, now, queries}
	}
	passed, every := now.Sub(a.at).Seconds(), timePerProbe
	if from.sign == hinted { // each such probe is a hint to the others in turn, so these may only double the routine ones
		every = d.interval
	}
	queries = max(queries, a.queries) // suspects may come out of order
	earned := min(passed, float64(queries-a.queries)/queriesPerProbe) + passed/every.Seconds()
	return allowance{min(a.probes+earned, suspectBurst), now, queries}
}

// Package verdict keeps the record of which upstreams loop, and for what.
// It is pure: the caller brings the events and the time, and does the locking.
package verdict

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/dnsname"
)

// AllTypes is the Type of a verdict that holds for every query type.
const AllTypes = dns.TypeNone

// A loop counts for every type once both of these have come back. Every middle box passes them.
const (
	RoutineType = dns.TypeA
	ControlType = dns.TypeTXT
)

// Witnesses are probed in place of the root: a loop counts for every name once two of them have come back. A resolver
// that validates DNSSEC denies the root probe's made-up top-level name from its cache (RFC 8198), but not these.
var Witnesses = []string{"com.", "net.", "org."}

// MaxNarrow caps the verdicts for single suffixes and types. Whole-zone verdicts always fit.
const MaxNarrow = 64

const (
	// One probe in a loop can miss, as when the upstream sends only some queries back.
	cleanToAcquit = 3
	// An overloaded middle box inside a loop sends errors too, so errors acquit only after a long run.
	errorsToAcquit    = 10
	errorTimeToAcquit = 2 * time.Minute

	maxOffenders = 4 * MaxNarrow // bounds the memory of lifted verdicts
)

// Key says what loops, or what a probe tests.
type Key struct {
	Forward  string // one upstream can loop for one forward and be right for another
	Upstream string // corefile.Target.Spec
	Zone     string
	Type     uint16
}

// Holds reports whether the key applies to a query.
func (k Key) Holds(name string, qtype uint16) bool {
	return (k.Type == AllTypes || k.Type == qtype) && dnsname.Under(name, k.Zone)
}

// Covers reports whether k says all that other says.
func (k Key) Covers(other Key) bool {
	return k.Forward == other.Forward && k.Upstream == other.Upstream && k.Holds(other.Zone, other.Type)
}

// With returns the key for another zone and type of the same upstream.
func (k Key) With(zone string, qtype uint16) Key {
	k.Zone, k.Type = zone, qtype
	return k
}

// Proof is a probe that came back.
type Proof struct {
	Key
	TCP       bool
	WholeZone bool // Zone is all that the forward gets
}

// Reply is how the upstream treated a probe that did not come back.
type Reply int

// The kinds of Reply.
const (
	Silence Reply = iota
	Failure       // SERVFAIL, REFUSED and the like
	Clean         // NOERROR or NXDOMAIN
)

type record struct {
	test                 Key // the probe that checks the verdict
	tcp, narrow          bool
	provedAt, holdUntil  time.Time
	cleanRun, repliedRun int
}

// Ledger is the set of verdicts of one server block. No verdict in it covers another.
type Ledger struct {
	records  map[Key]record
	offences map[Key]offences
}

// NewLedger returns an empty Ledger.
func NewLedger() *Ledger { return &Ledger{map[Key]record{}, map[Key]offences{}} }

// Adopt copies what other knows, after a reload.
func (l *Ledger) Adopt(other *Ledger) {
	maps.Copy(l.records, other.records)
	maps.Copy(l.offences, other.offences)
}

// Keys returns the verdicts in a stable order.
func (l *Ledger) Keys() []Key {
	return slices.SortedFunc(maps.Keys(l.records), func(a, b Key) int {
		return cmp.Or(cmp.Compare(a.Forward, b.Forward), cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Type, b.Type))
	})
}

// Covers reports whether some verdict already says what key says.
func (l *Ledger) Covers(key Key) bool {
	for zone := key.Zone; ; zone = dnsname.Parent(zone) {
		if l.has(key.With(zone, key.Type)) || l.has(key.With(zone, AllTypes)) {
			return true
		}
		if zone == "." {
			return false
		}
	}
}

func (l *Ledger) has(key Key) bool {
	_, ok := l.records[key]
	return ok
}

// Test returns the probe that checks a verdict. It is one that has come back.
func (l *Ledger) Test(key Key) Key { return l.records[key].test }

// TestedBy returns the verdict that this probe checks, if there is one.
func (l *Ledger) TestedBy(probe Key) (Key, bool) {
	for _, zone := range []string{probe.Zone, "."} {
		for _, qtype := range []uint16{probe.Type, AllTypes} {
			if key := probe.With(zone, qtype); l.records[key].test == probe {
				return key, true
			}
		}
	}
	return Key{}, false
}

// OverTCP reports whether the verdict was proved over TCP, and so must be checked over TCP.
func (l *Ledger) OverTCP(key Key) bool { return l.records[key].tcp }

// HeldDown reports whether the verdict is a repeat offender's that cannot be lifted yet.
func (l *Ledger) HeldDown(key Key, now time.Time) bool { return now.Before(l.records[key].holdUntil) }

// Full reports whether further narrow verdicts are being turned away.
func (l *Ledger) Full() bool {
	narrow := 0
	for _, r := range l.records {
		if r.narrow {
			narrow++
		}
	}
	return narrow >= MaxNarrow
}

// Convict records a proof, and reports whether the verdicts changed.
func (l *Ledger) Convict(proof Proof, now time.Time) bool {
	key := proof.Key
	if tested, ok := l.TestedBy(key); ok {
		r := l.records[tested]
		r.provedAt, r.cleanRun, r.repliedRun = now, 0, 0
		l.records[tested] = r
	}
	if l.Covers(key) {
		return false
	}
	test, whole := key, proof.WholeZone
	if !whole && slices.Contains(Witnesses, key.Zone) &&
		slices.ContainsFunc(Witnesses, func(other string) bool { return l.Covers(key.With(other, key.Type)) }) {
		key.Zone, whole = ".", true
	}
	if key.Type == RoutineType && l.Covers(key.With(key.Zone, ControlType)) ||
		key.Type == ControlType && l.Covers(key.With(key.Zone, RoutineType)) {
		key.Type, test.Type = AllTypes, RoutineType
	}
	narrow := !whole || proof.Type != RoutineType && proof.Type != ControlType
	maps.DeleteFunc(l.records, func(old Key, _ record) bool { return key.Covers(old) })
	if narrow && l.Full() {
		return false
	}
	l.records[key] = record{test: test, tcp: proof.TCP, narrow: narrow, provedAt: now, holdUntil: now.Add(l.offences[key.With(key.Zone, AllTypes)].hold(now))}
	return true
}

// Observe records a probe that did not come back, and reports whether that lifted a verdict.
func (l *Ledger) Observe(probe Key, reply Reply, sent, now time.Time) bool {
	key, ok := l.TestedBy(probe)
	r := l.records[key]
	if !ok || sent.Before(r.provedAt) {
		return false
	}
	switch reply {
	case Clean:
		r.cleanRun, r.repliedRun = r.cleanRun+1, r.repliedRun+1
	case Failure:
		r.cleanRun, r.repliedRun = 0, r.repliedRun+1
	case Silence:
		r.cleanRun, r.repliedRun = 0, 0
	}
	l.records[key] = r
	healed := r.cleanRun >= cleanToAcquit || r.repliedRun >= errorsToAcquit && now.Sub(r.provedAt) >= errorTimeToAcquit
	if !healed || l.HeldDown(key, now) {
		return false
	}
	delete(l.records, key)
	l.rememberOffence(key.With(key.Zone, AllTypes), now)
	return true
}

func (l *Ledger) rememberOffence(key Key, now time.Time) {
	maps.DeleteFunc(l.offences, func(_ Key, o offences) bool { return o.forgotten(now) })
	if past, known := l.offences[key]; known || len(l.offences) < maxOffenders {
		l.offences[key] = past.lifted(now)
	}
}

// Retain drops the verdicts that keep rejects: those of upstreams that are gone.
func (l *Ledger) Retain(keep func(Key) bool) {
	maps.DeleteFunc(l.records, func(key Key, _ record) bool { return !keep(key) })
}

package probe

import (
	"time"

	"golang.org/x/time/rate"
)

// Window is how long a probe may take to come back.
const Window = 3 * time.Second

const (
	maxRelaysPerNonce = 8
	maxForeignNonces  = 2048 // in each of the table's two generations
	relaysPerSecond   = 200
	relayBurst        = 2000 // 50 replicas that start together need about 500
)

// Decision says what to do with another server's probe.
type Decision int

// The decisions.
const (
	Ordinary     Decision = iota // past the limits: forward it like any query
	AnswerOnly                   // it has been round often enough
	Relay                        // answer it, and send it on with one more hop
	RelayAndTest                 // the same, but what we sent on came back, so we may be in a loop too
)

type sighting struct{ relays, hopsSent int }

// Relays limits the work done for other servers' probes. It is not safe for concurrent use.
type Relays struct {
	limiter         *rate.Limiter
	recent, earlier map[Nonce]sighting
	rotatedAt       time.Time
}

// Decide records one arrival.
func (r *Relays) Decide(name Name, now time.Time) Decision {
	if r.limiter == nil {
		r.limiter = rate.NewLimiter(relaysPerSecond, relayBurst)
	}
	if now.Sub(r.rotatedAt) > Window {
		r.recent, r.earlier, r.rotatedAt = map[Nonce]sighting{}, r.recent, now
	}
	seen, known := r.recent[name.Nonce]
	if !known && len(r.recent) >= maxForeignNonces {
		return Ordinary
	}
	if !known {
		seen, known = r.earlier[name.Nonce]
	}
	if seen.relays >= maxRelaysPerNonce || name.Hops >= MaxHops || known && name.Hops < seen.hopsSent {
		return AnswerOnly // the last case is a duplicate or a replay, which must not fork the walk
	}
	if !r.limiter.AllowN(now, 1) {
		return Ordinary
	}
	r.recent[name.Nonce] = sighting{seen.relays + 1, name.Hops + 1}
	if seen.relays == 1 {
		return RelayAndTest
	}
	return Relay
}

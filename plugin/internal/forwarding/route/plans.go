package route

import (
	"math/bits"
	"slices"
	"sync/atomic"
)

// Plans is the routing of a block: one Plan for each forward, in the Corefile's order.
type Plans []Plan

// Index returns the place of the forward with this ID, or -1.
func (p Plans) Index(id string) int {
	for i := range p {
		if p[i].ID == id {
			return i
		}
	}
	return -1
}

// Taker returns the first forward, from start on, that takes name, or -1. It does not allocate.
func (p Plans) Taker(start int, name string) int {
	for i := start; i < len(p); i++ {
		if p[i].Directive.Matches(name) {
			return i
		}
	}
	return -1
}

// Withholds reports whether a source of the forward at index is the general
// fallback, and the name is one that a private forward has passed on with `next`.
func (p Plans) Withholds(index int, source Source, name string) bool {
	return source == GeneralFallback &&
		slices.ContainsFunc(p[:index], func(earlier Plan) bool { return earlier.Private && earlier.Directive.Matches(name) })
}

// KeepRecent takes over, from the plans that p replaces, how each last resort has been doing.
func (p Plans) KeepRecent(before Plans) {
	for i := range p {
		for j := range p[i].Rules {
			rule := &p[i].Rules[j]
			if rule.Recent == nil {
				continue
			}
			if old := before.Index(p[i].ID); old >= 0 && before[old].Rule(rule.Zone, rule.Type).Recent != nil {
				rule.Recent.bits.Store(before[old].Rule(rule.Zone, rule.Type).Recent.bits.Load())
			}
		}
	}
}

// Recent remembers how the last 32 queries ended. It is safe for concurrent use, though a race may lose one of them.
type Recent struct {
	bits atomic.Uint64 // a bit for each query: in the high half if it was answered, in the low half if it failed
}

// Add records a query.
func (r *Recent) Add(wasAnswered bool) {
	answered, failed := r.halves()
	answered, failed = answered<<1, failed<<1
	if wasAnswered {
		answered++
	} else {
		failed++
	}
	r.bits.Store(uint64(answered)<<32 | uint64(failed))
}

// MostlyAnswered is false until there has been an answer, since most loops answer nothing.
func (r *Recent) MostlyAnswered() bool {
	answered, failed := r.halves()
	return bits.OnesCount32(answered) > bits.OnesCount32(failed)
}

func (r *Recent) halves() (answered, failed uint32) {
	both := r.bits.Load()
	return uint32(both >> 32), uint32(both)
}

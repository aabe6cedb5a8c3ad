package overload

import (
	"maps"
	"slices"
)

// tracked is the most keys that a tally keeps through a purge. It holds up to twice as many.
const tracked = 256

// tally counts the frequent keys of a stream: Misra and Gries's summary, with the median for its decrement. A count is
// never too high, so a light client is never taken for a heavy one. It is too low by at most total/tracked.
type tally[K comparable] struct {
	counts map[K]float64
	total  float64
}

func (t *tally[K]) add(key K, weight float64) {
	if t.counts == nil {
		t.counts = map[K]float64{}
	}
	t.total += weight
	if t.counts[key] += weight; len(t.counts) < 2*tracked {
		return
	}
	median := slices.Sorted(maps.Values(t.counts))[tracked]
	for key, count := range t.counts {
		if t.counts[key] = count - median; count <= median {
			delete(t.counts, key)
		}
	}
}

func (t *tally[K]) merge(other tally[K]) {
	total := t.total + other.total
	for key, count := range other.counts {
		t.add(key, count)
	}
	t.total = total
}

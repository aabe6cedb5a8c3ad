// Package stale keeps the last response to each question, for when the upstreams fail (RFC 8767).
package stale

import (
	"sync"
	"time"
)

// entryOverhead is what an entry takes besides its response, with the room that a map keeps free.
const entryOverhead = 120

type entry struct {
	wire          []byte        // nil if the newest response cannot stand in for another
	asked, expiry time.Duration // since the store began
}

// generations forgets the older half of its entries when the newer half is full.
type generations struct {
	newer, older map[uint64]entry
	bytes        int // of newer
}

// Store is the responses of every forward in the process, within one bound. It is safe for concurrent use.
type Store struct {
	began    time.Time
	maxBytes int

	mu sync.Mutex
	// These have half of the room each, so that a flood of made-up names does not push real ones out.
	answers, denials generations
}

// NewStore returns an empty Store.
func NewStore(maxBytes int) *Store { return &Store{began: time.Now(), maxBytes: maxBytes} }

func (s *Store) find(key uint64) (entry, map[uint64]entry) {
	for _, entries := range [...]map[uint64]entry{s.answers.newer, s.denials.newer, s.answers.older, s.denials.older} {
		if e, found := entries[key]; found {
			return e, entries
		}
	}
	return entry{}, nil
}

func (s *Store) get(key uint64) entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, _ := s.find(key)
	return e
}

func (s *Store) put(key uint64, e entry, isAnswer bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, holder := s.find(key)
	if holder != nil && old.asked > e.asked {
		return
	}
	into := &s.denials
	if isAnswer {
		into = &s.answers
	}
	if _, replaces := into.newer[key]; replaces {
		into.bytes -= cap(old.wire) + entryOverhead
	}
	delete(holder, key)
	size := cap(e.wire) + entryOverhead
	if into.bytes += size; into.bytes > s.maxBytes/4 || into.newer == nil {
		*into = generations{make(map[uint64]entry, len(into.newer)), into.newer, size}
	}
	into.newer[key] = e
}

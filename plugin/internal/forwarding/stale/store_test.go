package stale

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStoreIsBoundedAndHasOnlyTheNewest(t *testing.T) {
	const maxBytes = 100_000
	s, newest, random, found := NewStore(maxBytes), map[uint64]entry{}, rand.New(rand.NewPCG(1, 2)), 0
	for i := range 20_000 {
		key := random.Uint64N(1 << random.IntN(12))
		if kept := s.get(key); kept.asked != 0 {
			require.Equal(t, newest[key], kept)
			found++
		}
		newest[key] = entry{wire: make([]byte, random.IntN(1<<random.IntN(13))), asked: time.Duration(i + 1)}
		s.put(key, newest[key], random.IntN(2) == 0)
		bytes := 0
		for _, entries := range []map[uint64]entry{s.answers.newer, s.answers.older, s.denials.newer, s.denials.older} {
			for _, e := range entries {
				bytes += len(e.wire) + entryOverhead
			}
		}
		require.LessOrEqual(t, bytes, maxBytes)
	}
	require.Greater(t, found, 5000)
}

package verdict

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

var (
	start = time.Unix(1e9, 0)
	root  = Key{".#0", "192.0.2.1:53", ".", dns.TypeA}
)

func at(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

func proof(zone string, qtype uint16) Proof {
	return Proof{Key: root.With(zone, qtype), WholeZone: zone == "."}
}

// secondsToAcquit sends a probe a second with these replies, the last for ever.
func secondsToAcquit(l *Ledger, from int, replies ...Reply) int {
	for i := range 1000 {
		if l.Observe(root, replies[min(i, len(replies)-1)], at(from+i+1), at(from+i+1)) {
			return i + 1
		}
	}
	return -1
}

func TestVerdictsGrowOnlyByProof(t *testing.T) {
	l := NewLedger()
	require.True(t, l.Convict(proof("a.example.", dns.TypeMX), start))
	require.True(t, l.Convict(proof("example.", dns.TypeA), start))
	require.False(t, l.Convict(proof("b.example.", dns.TypeA), start))
	require.Equal(t, []Key{root.With("a.example.", dns.TypeMX), root.With("example.", dns.TypeA)}, l.Keys())
	require.True(t, l.Convict(proof("example.", dns.TypeTXT), start))
	require.Equal(t, []Key{root.With("example.", AllTypes)}, l.Keys())
	require.False(t, l.Covers(root))
}

func TestTwoWitnessesStandForTheRoot(t *testing.T) {
	l := NewLedger()
	for _, zone := range []string{"lan.", "consul.", "arpa.", "org."} {
		l.Convict(proof(zone, dns.TypeA), start)
	}
	require.Len(t, l.Keys(), 4, "a router may send several private top-level names back")
	l.Convict(proof("net.", dns.TypeA), start)
	require.Equal(t, []Key{root}, l.Keys())
	l.Convict(proof("net.", dns.TypeTXT), start)
	l.Convict(proof("com.", dns.TypeTXT), start)
	require.Equal(t, []Key{root.With(".", AllTypes)}, l.Keys())

	require.Equal(t, -1, secondsToAcquit(l, 0, Clean), "the root probe never came back, so its replies say nothing")
	check := l.Test(l.Keys()[0])
	require.Equal(t, root.With("com.", dns.TypeA), check)
	for i := range cleanToAcquit {
		require.Equal(t, i == cleanToAcquit-1, l.Observe(check, Clean, at(2000), at(2000)))
	}
}

func TestAcquittal(t *testing.T) {
	for _, c := range []struct {
		replies []Reply
		want    int
	}{
		{[]Reply{Clean}, 3},
		{[]Reply{Clean, Clean, Silence, Clean}, 6},
		{[]Reply{Clean, Clean, Failure, Clean}, 6},
		{[]Reply{Silence}, -1},
		{[]Reply{Failure}, 120},
	} {
		l := NewLedger()
		l.Convict(proof(".", dns.TypeA), start)
		l.Convict(proof(".", dns.TypeTXT), start)
		require.Equal(t, c.want, secondsToAcquit(l, 0, c.replies...), c.replies)
	}
}

func TestProbesFromBeforeTheLastProofDoNotAcquit(t *testing.T) {
	l := NewLedger()
	l.Convict(proof(".", dns.TypeA), at(10))
	for range 5 {
		require.False(t, l.Observe(root, Clean, at(9), at(12)))
	}
}

func TestRepeatOffenderIsHeldLonger(t *testing.T) {
	l, now := NewLedger(), 0
	var took []int
	for range 9 {
		l.Convict(proof(".", dns.TypeA), at(now))
		took = append(took, secondsToAcquit(l, now, Clean))
		now += took[len(took)-1]
	}
	require.Equal(t, []int{3, 5, 10, 20, 40, 80, 160, 300, 300}, took)
	l.Convict(proof(".", dns.TypeA), at(now+601))
	require.Equal(t, 3, secondsToAcquit(l, now+601, Clean), "forgiven after ten quiet minutes")
}

func TestLedgerProperties(t *testing.T) {
	for seed := range uint64(20) {
		random, l := rand.New(rand.NewPCG(seed, 1)), NewLedger()
		var proved []Key
		for step := range 400 {
			zone := fmt.Sprintf("h%d.z%d.", random.IntN(40), random.IntN(8))
			if random.IntN(30) == 0 {
				zone = zone[len(zone)-3:]
			}
			p := proof(zone, []uint16{dns.TypeA, dns.TypeTXT, dns.TypeMX}[random.IntN(3)])
			if random.IntN(4) == 0 {
				l.Observe(p.Key, Clean, at(step), at(step))
				continue
			}
			l.Convict(p, at(step))
			proved = append(proved, p.Key)
			require.True(t, l.Covers(p.Key) || l.Full(), "seed %d", seed)
		}
		keys := l.Keys()
		require.LessOrEqual(t, len(keys), MaxNarrow)
		for _, key := range keys {
			require.False(t, slices.ContainsFunc(keys, func(other Key) bool { return other != key && other.Covers(key) }), "seed %d", seed)
			require.True(t, slices.ContainsFunc(proved, func(p Key) bool { return p.Covers(l.Test(key)) }), "seed %d: %v has no proof", seed, key)
		}
	}
}

package overload

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// capacity is what the model's server reads in a tick.
const capacity = 2000

var quiet, junk = client(1 << 20), client(1 << 21)

// model is a server, with the kernel's part as its Sockets. What junk sends is no query.
type model struct {
	Listener
	t       *testing.T
	now     time.Time
	random  *rand.Rand
	filter  map[netip.Addr]float64
	refuses bool
	dropped int
	next    []netip.Addr
	filters int
}

func newModel(t *testing.T, fair bool) *model {
	m := &model{t: t, random: rand.New(rand.NewPCG(1, 2))}
	require.NoError(t, m.Open(m, fair, m.now))
	return m
}

func (m *model) Dropped() (dropped int, err error) {
	dropped, m.dropped = m.dropped, 0
	return dropped, nil
}

func (m *model) Waiting() []netip.Addr { return m.next }

func (m *model) Filter(pass map[netip.Addr]float64) error {
	if len(pass) > 0 {
		if m.filters++; m.refuses && m.filters > 1 {
			return errors.New("no memory")
		}
	}
	require.LessOrEqual(m.t, len(pass), maxFiltered)
	for _, share := range pass {
		require.True(m.t, share > 0 && share < 1, "%v", share)
	}
	m.filter = pass
	return nil
}

// run has each client send so many packets a tick, and returns the share of each one's that was read, and of the capacity that was used.
func (m *model) run(duration time.Duration, rates map[netip.Addr]int) (served map[netip.Addr]float64, used float64, errs int) {
	served = map[netip.Addr]float64{}
	ticks := float64(duration / TickEvery)
	for range int(ticks) {
		var queue []netip.Addr
		for from, rate := range rates {
			pass, filtered := m.filter[from]
			for range rate {
				if filtered && m.random.Float64() > pass {
					m.dropped++
				} else {
					queue = append(queue, from)
				}
			}
		}
		m.random.Shuffle(len(queue), func(i, j int) { queue[i], queue[j] = queue[j], queue[i] })
		if m.next = nil; len(queue) > capacity {
			m.dropped, m.next, queue = m.dropped+len(queue)-capacity, queue[capacity:capacity+1], queue[:capacity]
		}
		for _, from := range queue {
			served[from] += 1 / ticks / float64(rates[from])
			if from != junk {
				m.Count(from, fmt.Sprintf("a.d%d.example.", from.As4()[1]))
			}
		}
		used += float64(len(queue)) / ticks / capacity
		if m.now = m.now.Add(TickEvery); m.Tick(m.now) != nil {
			errs++
		}
	}
	return served, used, errs
}

func flood(flooders, total int) map[netip.Addr]int {
	rates := map[netip.Addr]int{quiet: 5}
	for i := range flooders {
		rates[client(i)] = total / flooders
	}
	return rates
}

func TestFairShareServesTheQuietAndEnds(t *testing.T) {
	for _, flooders := range []int{1, 10, 100} {
		for _, times := range []int{2, 20} {
			t.Run(fmt.Sprint(flooders, "x", times), func(t *testing.T) {
				m, rates := newModel(t, true), flood(flooders, times*capacity)
				m.run(2*time.Second, rates)
				served, used, _ := m.run(10*time.Second, rates)
				require.Greater(t, served[quiet], 0.95)
				require.Greater(t, used, 0.85)
				for i := range flooders {
					require.InEpsilon(t, 1/float64(times), served[client(i)], 0.25, "each has an equal part")
				}
				require.True(t, m.Shortage().Filtered)
				m.run(1500*time.Millisecond, flood(flooders, 2*flooders))
				require.Empty(t, m.filter)
			})
		}
	}
}

func TestFairShareBesideABusyCluster(t *testing.T) {
	m, rates := newModel(t, true), flood(1, 10*capacity)
	for i := range 300 {
		rates[client(1<<16+i)] = capacity * 3 / 4 / 300
	}
	m.run(2*time.Second, rates)
	served, used, _ := m.run(20*time.Second, rates)
	require.Greater(t, used, 0.85)
	delete(served, client(0))
	sum := 0.0
	for _, share := range served {
		sum += share
	}
	require.Greater(t, sum/float64(len(served)), 0.95)
}

func TestFairShareLeavesOtherLoadsAlone(t *testing.T) {
	for name, load := range map[string]func(m *model){
		"a busy client":               func(m *model) { m.run(5*time.Second, flood(1, capacity-5)) },
		"packets that are no queries": func(m *model) { m.run(5*time.Second, map[netip.Addr]int{quiet: 50, junk: 10 * capacity}) },
		"bursts": func(m *model) {
			for range 10 {
				m.run(2*TickEvery, flood(1, 5*capacity))
				m.run(TickEvery, flood(1, 5))
			}
		},
	} {
		m := newModel(t, true)
		load(m)
		require.Zero(t, m.filters, name)
	}
}

func TestCrowdTooLargeToFilterFaresNoWorse(t *testing.T) {
	m, rates := newModel(t, true), flood(600, 6*capacity)
	m.run(3*time.Second, rates)
	served, used, _ := m.run(10*time.Second, rates)
	require.Greater(t, used, 0.85)
	for from, share := range served {
		require.Greater(t, share, 0.5/6, from)
	}
}

func TestFloodIsNamed(t *testing.T) {
	for _, fair := range []bool{false, true} {
		m := newModel(t, fair)
		m.run(time.Second, flood(1, capacity-5))
		require.Zero(t, m.Shortage(), "a busy server that copes")

		rates := flood(1, 10*capacity)
		rates[client(1<<16)] = capacity / 4 // is served as much as the flood with fair_share, but asks far less
		for _, duration := range []time.Duration{TickEvery, 3 * time.Second, time.Second} {
			m.run(duration, rates)
			shortage := m.Shortage()
			if duration > TickEvery {
				require.Equal(t, []netip.Addr{client(0)}, keys(shortage.Clients))
				require.Equal(t, []string{"d0.example."}, keys(shortage.Domains))
			}
			require.Equal(t, client(0), shortage.Clients[0].Key, "also for one burst")
			require.Equal(t, fair && duration > TickEvery, shortage.Filtered)
		}
	}
}

func TestFilterThroughAReload(t *testing.T) {
	m := newModel(t, true)
	m.run(time.Second, flood(1, 10*capacity))
	before := m.filter
	require.NotEmpty(t, before)
	m.Close()
	require.Empty(t, m.filter)
	require.NoError(t, m.Open(m, true, m.now))
	require.Equal(t, before, m.filter)

	m.Close()
	require.NoError(t, m.Open(m, false, m.now))
	m.run(time.Second, flood(1, 10*capacity))
	require.Empty(t, m.filter, "the option has been removed")
}

func TestFilterThatFailsIsToldOnceAndRemoved(t *testing.T) {
	m := newModel(t, true)
	m.refuses = true
	_, _, errs := m.run(3*time.Second, flood(1, 10*capacity))
	require.Equal(t, 1, errs)
	require.Empty(t, m.filter)
	require.Equal(t, []netip.Addr{client(0)}, keys(m.Shortage().Clients))
}

func BenchmarkCount(b *testing.B) {
	for _, dropping := range []bool{false, true} {
		b.Run(fmt.Sprint("dropping=", dropping), func(b *testing.B) {
			var l Listener
			l.dropping.Store(dropping)
			for i := 0; b.Loop(); i++ {
				l.Count(client(i%100), "web.shop.svc.cluster.local.")
			}
		})
	}
}

package guard

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/test"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

const limit100 = toPrimary + " {\nmax_concurrent 100\n}"

// crowd has clients ask for new names under zones, 200 a second in all, and the function that it returns waits for their end.
func (s *site) crowd(duration time.Duration, clients int, zone string, zones int) (wait func()) {
	var all sync.WaitGroup
	for i := range int(duration / (5 * ms)) {
		all.Go(func() {
			time.Sleep(time.Duration(i) * 5 * ms)
			from := &test.ResponseWriter{RemoteIP: fmt.Sprintf("10.1.%d.%d", i%clients/256, i%clients%256)}
			_, _ = serve(context.Background(), s.handler, h.Query(h.Unique(fmt.Sprintf("site%d.%s", i%zones, zone)), dns.TypeA), from)
		})
	}
	return all.Wait
}

func TestReserveServesTheQuietClient(t *testing.T) {
	for _, guard := range []string{reporting, whenDown, remembering} {
		for _, flood := range [][2]int{{1, 1}, {1, 500}, {200, 1}, {20, 500}} {
			simulate(t, fmt.Sprint(guard, flood), func(t *testing.T) {
				s := newSite(t, guard+limit100, byZone("lame.", h.Drop, works))
				s.clients(sec, 50*ms, "a")
				defer s.crowd(20*sec, flood[0], "lame", flood[1])()
				require.Equal(t, tally{h.Primary: 400}, s.clients(20*sec, 50*ms, "example.org"))
				require.Greater(t, s.metric("queries_total", "reserve"), 100.0)
				require.LessOrEqual(t, s.sockets.peak, 125)
				require.Positive(t, s.Shortages()[0].Lost)
			})
		}
	}
}

// Whoever comes and goes, and whichever tries outlive their queries.
func TestReserveIsBoundedAndGivenBack(t *testing.T) {
	for _, guard := range []string{reporting, whenDown, remembering} {
		simulate(t, guard, func(t *testing.T) {
			s := newSite(t, guard+limit100)
			for _, policy := range []h.Policy{h.Drop, h.After(1500*ms, works), h.Drop} {
				s.servers[primary].set(policy)
				s.crowd(8*sec, 1600, "slow", 1600)()
			}
			require.LessOrEqual(t, s.sockets.peak, 125)
			s.servers[primary].set(byZone("lame.", h.Drop, works))
			s.clients(time.Minute, sec, "a")
			s.sockets.peak = 0
			s.crowd(sec, 200, "lame", 200)()
			require.Equal(t, 125, s.sockets.peak)
		})
	}
}

func TestNoReserveWhileAllUpstreamsAreDown(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, reporting+limit100, h.Drop)
		s.clients(10*sec, 500*ms, "a")
		s.crowd(5*sec, 1000, "org", 1000)()
		require.Zero(t, s.metric("queries_total", "reserve"))
		require.True(t, s.Shortages()[0].Hopeless)
	})
}

func TestLoopGainsNothingFromTheReserve(t *testing.T) {
	simulate(t, "", func(t *testing.T) {
		s := newSite(t, "loopguard {\ncoalesce off\n}\n"+limit100)
		s.servers[primary].set(h.If(h.FromClient, s.comeBack, works))
		require.Equal(t, h.Who("REFUSED"), s.ask(h.Unique("example.org")))
		require.Equal(t, 100, s.sockets.peak)
	})
}

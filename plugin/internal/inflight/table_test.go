package inflight

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/plugin/internal/reply"
)

// world is a host with one upstream, on synctest's clock.
type world struct {
	table   *Table
	current atomic.Pointer[fakeRoute]

	trips, shared, refused, unproved atomic.Int32
	signs                            [SignCount]atomic.Int32
}

// fakeRoute behaves as forward does: two attempts of 2 s each, neither of which can be interrupted.
type fakeRoute struct {
	world    *world
	upstream func(*dns.Msg) *dns.Msg
}

func newWorld(upstream func(*dns.Msg) *dns.Msg) *world {
	w := &world{}
	w.table = NewTable(w)
	w.current.Store(&fakeRoute{w, upstream})
	return w
}

func (w *world) ServeDNS(ctx context.Context, rw dns.ResponseWriter, r *dns.Msg) (int, error) {
	return w.table.Serve(ctx, rw, r, w.current.Load())
}
func (w *world) Suspect(s Suspicion) bool { w.signs[s.Sign].Add(1); return true }
func (w *world) Unproved(Route, string)   { w.unproved.Add(1) }
func (w *world) Shared(context.Context)   { w.shared.Add(1) }
func (w *world) Refused(context.Context)  { w.refused.Add(1) }

func (f *fakeRoute) Outdated(dns.Question) bool { return f.world.current.Load() != f }
func (*fakeRoute) ReadTimeout() time.Duration   { return 2 * time.Second }
func (*fakeRoute) Shareable() bool              { return true }

func (f *fakeRoute) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	for attempt := 0; attempt < 2 && ctx.Err() == nil; attempt++ {
		f.world.trips.Add(1)
		answer, sent := make(chan *dns.Msg, 1), r.Copy()
		go func() {
			if m := f.upstream(sent); m != nil {
				answer <- m
			}
		}()
		select {
		case m := <-answer:
			return reply.Write(w, m)
		case <-time.After(f.ReadTimeout()):
		}
	}
	return dns.RcodeServerFailure, os.ErrDeadlineExceeded
}

func answerAfter(delay time.Duration) func(*dns.Msg) *dns.Msg {
	return func(r *dns.Msg) *dns.Msg {
		time.Sleep(delay)
		return new(dns.Msg).SetReply(r)
	}
}

func silence(*dns.Msg) *dns.Msg { return nil }

func question(name string) *dns.Msg { return new(dns.Msg).SetQuestion(name, dns.TypeA) }

func setCookie(r *dns.Msg, cookie uint64) *dns.Msg {
	r.Extra = nil
	r.SetEdns0(1232, false).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_COOKIE{Cookie: fmt.Sprintf("%016x", cookie)}}
	return r
}

func (w *world) askFrom(ctx context.Context, client byte, r *dns.Msg) *dns.Msg {
	capture := &reply.Capture{Remote: &net.UDPAddr{IP: net.IPv4(10, 0, 0, client)}}
	if rcode, _ := w.ServeDNS(ctx, capture, r); capture.Msg == nil {
		return new(dns.Msg).SetRcode(r, rcode)
	}
	return capture.Msg
}

func (w *world) ask(r *dns.Msg) *dns.Msg { return w.askFrom(context.Background(), 1, r) }

func (w *world) requireEmpty(t *testing.T) {
	time.Sleep(time.Minute)
	w.table.each(func(*bucket, *flight) { t.Error("a flight is left") })
	require.Zero(t, w.table.extras.underWay.Load())
	require.False(t, w.table.sweeping.Load())
}

func TestNoCopyIsAnsweredLaterThanOnItsOwn(t *testing.T) {
	for seed := range uint64(30) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 3))
			latency := time.Duration(1+random.IntN(1950)) * time.Millisecond
			w, gap := newWorld(answerAfter(latency)), 1+random.IntN(100)
			var clients sync.WaitGroup
			for range 300 {
				r := question("hot.example.")
				if random.IntN(2) == 0 {
					setCookie(r, random.Uint64())
				}
				clients.Go(func() {
					asked := time.Now()
					m := w.ask(r)
					assert.Equal(t, dns.RcodeSuccess, m.Rcode, "seed %d", seed)
					assert.Equal(t, r.Id, m.Id)
					assert.LessOrEqual(t, time.Since(asked), latency, "seed %d", seed)
				})
				time.Sleep(time.Duration(random.IntN(gap)) * time.Millisecond)
			}
			clients.Wait()
			require.Zero(t, w.refused.Load()+w.unproved.Load())
			w.requireEmpty(t)
		})
	}
}

func TestUnlikeCopiesFromManyClientsDoNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, asked := newWorld(answerAfter(time.Second)), time.Now()
		var clients sync.WaitGroup
		for i := range uint64(maxGroups + 500) {
			clients.Go(func() {
				assert.Equal(t, dns.RcodeSuccess, w.askFrom(context.Background(), byte(i), setCookie(question("hot.example."), i)).Rcode)
			})
		}
		synctest.Wait()
		w.table.each(func(_ *bucket, f *flight) { assert.Len(t, f.crowd.groups, maxGroups) })
		clients.Wait()
		require.Equal(t, time.Second, time.Since(asked))
		w.requireEmpty(t)
	})
}

func TestLoopIsBoundedWithoutAVerdict(t *testing.T) {
	for _, delay := range []time.Duration{time.Millisecond, 30 * time.Millisecond, 300 * time.Millisecond, 1500 * time.Millisecond} {
		for _, addsEDNS := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				var w *world
				w = newWorld(func(r *dns.Msg) *dns.Msg {
					time.Sleep(delay)
					if addsEDNS && r.IsEdns0() == nil {
						r.SetEdns0(1232, true)
					}
					return w.askFrom(context.Background(), 2, r)
				})
				require.Equal(t, dns.RcodeServerFailure, w.ask(question("example.org.")).Rcode)
				w.requireEmpty(t)
				require.Less(t, w.trips.Load(), int32(10), "%v a round, EDNS %v", delay, addsEDNS)
				if delay < echoWindow {
					require.Positive(t, w.unproved.Load(), "%v a round, EDNS %v", delay, addsEDNS)
				}
			})
		}
	}
}

func TestLoopThatChangesEveryCopyEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w *world
		w = newWorld(func(r *dns.Msg) *dns.Msg {
			time.Sleep(100 * time.Microsecond)
			return w.askFrom(context.Background(), 2, setCookie(r, rand.Uint64()))
		})
		w.ask(question("example.org."))
		w.requireEmpty(t)
		require.LessOrEqual(t, w.trips.Load(), int32(2*(maxClientGroups+1)))
		require.Positive(t, w.unproved.Load())
	})
}

func TestDeadUpstreamIsNotSuspected(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Millisecond, 25 * time.Millisecond, 70 * time.Millisecond, time.Second} {
		for _, count := range []int{2, 4, 8, 30, 200} {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(silence)
				for i := range count {
					go w.askFrom(context.Background(), byte(i), question("hot.example."))
					time.Sleep(gap)
				}
				w.requireEmpty(t)
				require.Zero(t, w.unproved.Load(), "%d copies, %v apart", count, gap)
			})
		}
	}
}

func TestRerouteAnswersEveryoneAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(silence)
		writers := make([]*countingWriter, 10)
		for i := range writers {
			writers[i] = &countingWriter{Capture: reply.Capture{Remote: &net.UDPAddr{}}}
			go func() {
				_, _ = w.ServeDNS(context.Background(), writers[i], question(fmt.Sprintf("h%d.example.", i/8)))
			}()
		}
		time.Sleep(500 * time.Millisecond)
		require.Positive(t, w.signs[Repeated].Load()*w.signs[Slow].Load()*w.signs[Stuck].Load())

		w.current.Store(&fakeRoute{w, answerAfter(0)})
		w.table.Reroute()
		requireOneAnswerEach := func() {
			for _, writer := range writers {
				require.EqualValues(t, 1, writer.writes.Load())
			}
		}
		synctest.Wait()
		requireOneAnswerEach()
		w.requireEmpty(t)
		requireOneAnswerEach()
	})
}

type countingWriter struct {
	reply.Capture
	writes atomic.Int32
}

func (c *countingWriter) WriteMsg(*dns.Msg) error { c.writes.Add(1); return nil }

func TestLeaderThatGoesAwayFailsNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var healed atomic.Bool
		w := newWorld(func(r *dns.Msg) *dns.Msg {
			if !healed.Load() {
				return nil
			}
			return answerAfter(0)(r)
		})
		ctx, leave := context.WithCancel(context.Background())
		go w.askFrom(ctx, 1, question("example.org."))
		time.Sleep(500 * time.Millisecond)
		w.table.extras.underWay.Add(maxExtraTrips) // so the copy has to wait
		time.AfterFunc(time.Second, func() { leave(); healed.Store(true) })
		require.Equal(t, dns.RcodeSuccess, w.ask(question("example.org.")).Rcode)
		w.table.extras.underWay.Add(-maxExtraTrips)
		w.requireEmpty(t)
	})
}

func TestFullTableDegradesToPlainForwarding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(answerAfter(time.Second))
		var clients sync.WaitGroup
		for i, asked := 0, 0; asked < 2*maxPerBucket; i++ {
			if r := question(fmt.Sprintf("h%d.example.", i)); w.table.hash(r.Question[0])%bucketCount == 0 {
				asked++
				clients.Go(func() { assert.Equal(t, dns.RcodeSuccess, w.ask(r).Rcode) })
			}
		}
		synctest.Wait()
		tracked := 0
		w.table.each(func(*bucket, *flight) { tracked++ })
		require.Equal(t, maxPerBucket, tracked)
		clients.Wait()
		w.requireEmpty(t)
	})
}

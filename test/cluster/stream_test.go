//go:build cluster && linux

package cluster

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var busy = flag.Bool("busy", false, "stream ten times the queries, from source ports that the kernel picks and reuses")

// stream is a steady flow of queries to cluster DNS, for cluster and outside names in turn.
type stream struct {
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu   sync.Mutex // guards what follows
	sent int
	lost []lostQuery
}

type lostQuery struct {
	sent time.Time
	err  error
}

func (l lostQuery) String() string { return fmt.Sprint(l.sent.Format(time.StampMilli), " ", l.err) }

// startStream sends 20 queries a second from each host, without waiting for answers.
func (c *testCluster) startStream(t testing.TB, hosts ...string) *stream {
	return c.startStreamOf(t, uncachedName, hosts...)
}

func (c *testCluster) startStreamOf(t testing.TB, outside func() string, hosts ...string) *stream {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	s := &stream{cancel: cancel}
	t.Cleanup(s.stop)
	interval := 50 * time.Millisecond
	if *busy {
		interval /= 10
	}
	for _, host := range hosts {
		s.running.Go(func() {
			for i, tick := 0, time.Tick(interval); ctx.Err() == nil; i++ {
				name, want := c.apiName(), apiServiceIP
				if i%2 == 1 {
					name, want = outside(), outsideIP
				}
				s.running.Go(func() { s.record(time.Now(), c.resolves(host, clusterDNS, name, want)) })
				<-tick
			}
		})
	}
	return s
}

func (s *stream) record(sent time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent++
	if err != nil {
		s.lost = append(s.lost, lostQuery{sent, err})
	}
}

func (s *stream) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent
}

func (s *stream) stop() {
	s.cancel()
	s.running.Wait()
}

// withoutLoss runs step under a stream from both nodes, and fails if any query goes unanswered.
func (c *testCluster) withoutLoss(t *testing.T, what string, step func()) {
	t.Helper()
	s := c.startStream(t, nodes...)
	step()
	before := s.count()
	require.Eventually(t, func() bool { return s.count() >= before+40 }, patience, 50*time.Millisecond)
	s.stop()
	require.Zero(t, len(s.lost), "%s: lost queries, of %d: %v", what, s.sent, s.lost)
	t.Logf("%s: none of %d queries was lost", what, s.sent)
}

package harness

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// watched is a test whose failure is recorded instead of reported.
type watched struct {
	testing.TB
	failure string
}

func (w *watched) Fatalf(format string, args ...any) {
	w.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

// exporting serves one page for each scrape, and then stays with the last.
func exporting(t testing.TB, pages ...string) (s *Server, scrapes *atomic.Int32) {
	scrapes = new(atomic.Int32)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, pages[min(int(scrapes.Add(1)), len(pages))-1])
	}))
	t.Cleanup(web.Close)
	return &Server{Metrics: web.Listener.Addr().String(), t: t}, scrapes
}

func TestMissingMetricFailsTheTest(t *testing.T) {
	failureOf := func(name, label string) string {
		test := &watched{TB: t}
		s, _ := exporting(test, `coredns_loopguard_queries_total{action="shared"} 0`)
		var done sync.WaitGroup
		done.Go(func() { s.Metric(name, label) })
		done.Wait()
		return test.failure
	}
	require.Empty(t, failureOf("queries_total", "action=shared"))
	require.Contains(t, failureOf("querys_total", "action=shared"), "querys_total")
	require.Contains(t, failureOf("queries_total", "action=failed"), "action=failed")
}

func TestAwaitMetricWaitsForTheSeries(t *testing.T) {
	s, scrapes := exporting(t, "", "up 1", "up 0")
	s.AwaitMetric(0, "up")
	require.EqualValues(t, 3, scrapes.Load(), "absent is not 0")
}

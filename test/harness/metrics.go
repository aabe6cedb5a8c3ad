package harness

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

var httpClient = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// Get returns the body of a page that is served with status 200.
func Get(url string) (string, error) {
	response, err := httpClient.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %.300s", url, response.Status, body)
	}
	return string(body), err
}

// Series returns the values of the series whose name starts with prefix and which have all
// these labels, each written name=value. "coredns_loopguard_" may be left off the prefix.
func (s *Server) Series(prefix string, labels ...string) map[string]float64 {
	s.t.Helper()
	page, err := Get("http://" + s.Metrics + "/metrics")
	require.NoError(s.t, err)
	found := map[string]float64{}
lines:
	for line := range strings.Lines(page) {
		if !strings.HasPrefix(line, prefix) && !strings.HasPrefix(line, "coredns_loopguard_"+prefix) || line[0] == '#' {
			continue
		}
		for _, label := range labels {
			name, value, _ := strings.Cut(label, "=")
			if pair := name + "=" + strconv.Quote(value); !strings.Contains(line, "{"+pair) && !strings.Contains(line, ","+pair) {
				continue lines
			}
		}
		space := strings.LastIndexByte(line, ' ')
		found[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
		require.NoError(s.t, err)
	}
	return found
}

func sum(series map[string]float64) (total float64) {
	for _, value := range series {
		total += value
	}
	return total
}

// Metric returns the sum of what Series finds. It fails the test if that is nothing, which would pass any upper bound.
// A test that expects a series to be absent requires Series to be empty.
func (s *Server) Metric(prefix string, labels ...string) float64 {
	s.t.Helper()
	series := s.Series(prefix, labels...)
	if len(series) == 0 {
		s.t.Fatalf("the server exports no series %s%v", prefix, labels)
	}
	return sum(series)
}

// MetricOrZero is Metric for a test that waits for a positive value, from a series that need not exist yet.
func (s *Server) MetricOrZero(prefix string, labels ...string) float64 {
	s.t.Helper()
	return sum(s.Series(prefix, labels...))
}

// AwaitMetric waits until the series exist and their sum is want.
func (s *Server) AwaitMetric(want float64, prefix string, labels ...string) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("%s%v to be %v", prefix, labels, want), func() bool {
		series := s.Series(prefix, labels...)
		return len(series) > 0 && sum(series) == want
	})
}

// Footprint is what a leak would make grow.
type Footprint struct{ Goroutines, Files, Series, HeapMiB float64 }

// Footprint forces garbage collections, at which forward releases its sockets. pprof is the address of that plugin.
func (s *Server) Footprint(pprof string) Footprint {
	s.t.Helper()
	for range 3 {
		_, err := Get("http://" + pprof + "/debug/pprof/heap?gc=1")
		require.NoError(s.t, err)
	}
	return Footprint{
		s.Metric("go_goroutines"), s.Metric("process_open_fds"),
		float64(len(s.Series("coredns_loopguard_"))), s.Metric("go_memstats_heap_alloc_bytes") / (1 << 20),
	}
}

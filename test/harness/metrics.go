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

// Metric returns the sum of what Series finds, or -1 if there is no such series.
func (s *Server) Metric(prefix string, labels ...string) float64 {
	s.t.Helper()
	series := s.Series(prefix, labels...)
	if len(series) == 0 {
		return -1
	}
	var sum float64
	for _, value := range series {
		sum += value
	}
	return sum
}

// AwaitMetric waits until Metric gives want.
func (s *Server) AwaitMetric(want float64, prefix string, labels ...string) {
	s.t.Helper()
	Eventually(s.t, fmt.Sprintf("%s%v to be %v", prefix, labels, want), func() bool { return s.Metric(prefix, labels...) == want })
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

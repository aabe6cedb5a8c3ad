package report

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/coredns/coredns/plugin"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/loopguard/loopguard/internal/version"
)

type family struct {
	desc   *prometheus.Desc
	kind   prometheus.ValueType
	labels int
}

var families []*family

func define(kind prometheus.ValueType, name, help string, labels ...string) *family {
	labels = append([]string{"server", "view"}, labels...)
	f := &family{prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, "loopguard", name), help, labels, nil), kind, len(labels)}
	families = append(families, f)
	return f
}

var (
	upstreamLooping = define(prometheus.GaugeValue, "upstream_looping", "1 while the upstream leads back to this server for the zone.", "zone", "type", "to")
	upstreamDown    = define(prometheus.GaugeValue, "upstream_down", "1 while the upstream or fallback is down, for this reason.", "zone", "to", "reason")
	upstreamLossy   = define(prometheus.GaugeValue, "upstream_lossy", "1 while the upstream or fallback loses queries.", "zone", "to")
	fallbackActive  = define(prometheus.GaugeValue, "fallback_active", "1 while a fallback serves the zone.", "zone")
	usableUpstreams = define(prometheus.GaugeValue, "usable_upstreams", "Upstreams or fallbacks in use for the zone that are not down. 0 means that most queries fail.", "zone")
	loopsDetected   = define(prometheus.CounterValue, "loops_detected_total", "Loops proved.", "to")
	probesTotal     = define(prometheus.CounterValue, "probes_total", "Probes sent, by result.", "to", "result")
	queriesTotal    = define(prometheus.CounterValue, "queries_total", "Queries that loopguard changed, by action.", "action")
	overloaded      = define(prometheus.GaugeValue, "overloaded", "1 while queries are refused or dropped for this reason.", "reason")
	apiState        = define(prometheus.GaugeValue, "api_state", "1 for the current state of the kubernetes plugin's cache.", "zone", "state")
	apiProblem      = define(prometheus.GaugeValue, "api_problem", "1 while the resource cannot be watched, for this reason.", "zone", "resource", "reason")
	apiFallback     = define(prometheus.GaugeValue, "api_fallback_active", "1 while the API is reached at another address than its usual one.", "zone")
	apiSnapshot     = define(prometheus.GaugeValue, "api_snapshot_active", "1 while cluster names are answered from saved data.", "zone")
	apiLastContact  = define(prometheus.GaugeValue, "api_last_contact_timestamp_seconds", "When the API server last sent data for the resource.", "zone", "resource")

	buildInfo = prometheus.NewDesc(prometheus.BuildFQName(plugin.Namespace, "loopguard", "build_info"), "A constant 1, labelled with loopguard's version.", []string{"version"}, nil)
)

// series is a family and the values of its labels.
type series struct {
	family *family
	values [5]string
}

// Site is where a block serves.
type Site struct {
	Servers []string // as in CoreDNS's own server label
	View    string
}

func (s Site) series(f *family, values ...string) []series {
	all := make([]series, len(s.Servers))
	for i, server := range s.Servers {
		all[i] = series{f, [5]string{server, s.View}}
		copy(all[i].values[2:], values)
	}
	return all
}

// samples are the series that exist now. A counter's value comes from the Collector.
type samples map[series]float64

type source interface{ sample() samples }

// Collector reads the state of every running block at scrape time, so a series lives
// exactly as long as what it describes. It is safe for concurrent use.
type Collector struct {
	mu       sync.Mutex // guards both
	sources  []source   // oldest first
	counters map[series]*atomic.Uint64
}

// NewCollector returns a Collector with no blocks.
func NewCollector() *Collector { return &Collector{counters: map[series]*atomic.Uint64{}} }

func (c *Collector) add(s source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sources = append(c.sources, s)
}

func (c *Collector) remove(gone source) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sources = slices.DeleteFunc(c.sources, func(s source) bool { return s == gone })
}

// counter outlives a reload, because it belongs to its labels rather than to a block.
func (c *Collector) counter(s series) *atomic.Uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counters[s] == nil {
		// Scrapes drop the counters of upstreams that are gone. This does it where nobody scrapes.
		if len(c.counters)%4096 == 4095 {
			c.current()
		}
		c.counters[s] = new(atomic.Uint64)
	}
	return c.counters[s]
}

// current is called with mu held. During a reload the old block, which still serves, has the say.
func (c *Collector) current() samples {
	all := samples{}
	for _, s := range slices.Backward(c.sources) {
		maps.Copy(all, s.sample())
	}
	for s, count := range c.counters {
		if _, exists := all[s]; exists {
			all[s] = float64(count.Load())
		} else {
			delete(c.counters, s)
		}
	}
	return all
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	ch <- buildInfo
	for _, f := range families {
		ch <- f.desc
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	c.mu.Lock()
	all := c.current()
	c.mu.Unlock()
	ch <- prometheus.MustNewConstMetric(buildInfo, prometheus.GaugeValue, 1, version.String())
	for s, value := range all {
		// A label that is not UTF-8 must cost one series, not the process.
		if metric, err := prometheus.NewConstMetric(s.family.desc, s.family.kind, value, s.values[:s.family.labels]...); err == nil {
			ch <- metric
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

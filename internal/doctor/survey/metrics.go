package survey

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
)

const maxMetricsBytes = 16 << 20

// Sample is one series. The value of a histogram is its count.
type Sample struct {
	Labels map[string]string
	Value  float64
	UpTo   map[float64]float64 // of a histogram: the count up to each bound
}

// Metrics are a replica's series, by metric name.
type Metrics map[string][]Sample

// ParseMetrics reads Prometheus's text format.
func ParseMetrics(text []byte) (Metrics, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	metrics := Metrics{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			sample := Sample{Labels: map[string]string{}, UpTo: map[float64]float64{}}
			sample.Value = m.GetGauge().GetValue() + m.GetCounter().GetValue() + m.GetUntyped().GetValue() + float64(m.GetHistogram().GetSampleCount())
			for _, bucket := range m.GetHistogram().GetBucket() {
				sample.UpTo[bucket.GetUpperBound()] = float64(bucket.GetCumulativeCount())
			}
			for _, label := range m.GetLabel() {
				sample.Labels[label.GetName()] = label.GetValue()
			}
			metrics[name] = append(metrics[name], sample)
		}
	}
	return metrics, nil
}

// Raised returns the series of a metric that are above zero.
func (m Metrics) Raised(name string) []Sample {
	var raised []Sample
	for _, sample := range m[name] {
		if sample.Value > 0 {
			raised = append(raised, sample)
		}
	}
	return raised
}

// readMetrics prefers a port-forward, which needs no working pod network and reaches a listener on loopback.
func (s *surveyor) readMetrics(ctx context.Context, pod *corev1.Pod, port string) (Metrics, error) {
	text, err := throughPort(ctx, s.client, pod, port, scrape)
	if err != nil {
		var proxyErr error
		text, proxyErr = within(ctx, s.timeout/2, s.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, port, "metrics", nil).DoRaw)
		if proxyErr != nil {
			return nil, err
		}
	}
	return ParseMetrics(text)
}

func scrape(stream io.ReadWriter) ([]byte, error) {
	if _, err := io.WriteString(stream, "GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(stream, maxMetricsBytes)), nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("/metrics answers %s", response.Status)
	}
	return io.ReadAll(response.Body)
}

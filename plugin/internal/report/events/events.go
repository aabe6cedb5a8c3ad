// Package events writes faults and recoveries as Kubernetes Events on this pod.
package events

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/logline"
)

const (
	component      = "loopguard"
	requestTimeout = 10 * time.Second
	// refillEvery lets five lasting faults be repeated without using up the allowance for a new one. client-go's own is 5 minutes.
	refillEvery = time.Minute
)

type reason struct{ fault, recovery string }

// reasons has the faults that become Events.
var reasons = map[logline.Code]reason{
	logline.ForwardingLoop: {"ForwardingLoop", "ForwardingLoopEnded"},
	logline.UpstreamDown:   {"UpstreamDown", "UpstreamDownEnded"},
	logline.UpstreamLossy:  {"UpstreamLossy", "UpstreamLossyEnded"},
	logline.NoUpstream:     {"NoUpstream", "NoUpstreamEnded"},
	logline.Overload:       {"Overload", "OverloadEnded"},
	logline.APISync:        {"APIOutOfSync", "APISynced"},
	logline.APIFallback:    {"APIFallback", "APIFallbackEnded"},
	logline.APISnapshot:    {"APISnapshot", "APISnapshotEnded"},
}

// Recorder never blocks: client-go queues each Event for a goroutine of its own. It is safe for concurrent use.
type Recorder struct {
	events record.EventRecorder
	pod    *corev1.ObjectReference
}

// Start returns a Recorder for the pod that the config's token belongs to, which works until ctx ends.
// warn is called once for each run of Events that cannot be written.
func Start(ctx context.Context, config *rest.Config, warn func(logline.Line)) (*Recorder, error) {
	pod, node, err := podOf(config.BearerToken)
	if err != nil {
		return nil, err
	}
	config.Timeout, config.UserAgent = requestTimeout, component
	client, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	// The zero Logger discards. client-go would log each failure, with the whole Event.
	broadcaster := record.NewBroadcaster(record.WithContext(klog.NewContext(ctx, klog.Logger{})),
		record.WithCorrelatorOptions(record.CorrelatorOptions{QPS: float32(1 / refillEvery.Seconds())}))
	broadcaster.StartRecordingToSink(&sink{ctx: ctx, next: &typedcorev1.EventSinkImpl{Interface: client.Events("")}, warn: warn})
	recorder := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component, Host: node})
	return &Recorder{recorder.WithLogger(klog.Logger{}), pod}, nil
}

// Fault records a Warning. One with the same text as an earlier one raises that one's count.
func (r *Recorder) Fault(line logline.Line) {
	r.record(corev1.EventTypeWarning, reasons[line.Code].fault, line)
}

// Recovery records a Normal Event.
func (r *Recorder) Recovery(line logline.Line) {
	r.record(corev1.EventTypeNormal, reasons[line.Code].recovery, line)
}

func (r *Recorder) record(kind, reason string, line logline.Line) {
	if reason != "" {
		r.events.Event(r.pod, kind, reason, finding.Clean(line.Text))
	}
}

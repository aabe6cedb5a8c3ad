package events

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/record"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
)

const retryEvery = 10 * time.Second

// sink holds an Event until the API is back. client-go drops it after two minutes, which would leave
// only the recovery from a longer outage. Only the broadcaster's goroutine calls it.
type sink struct {
	ctx    context.Context
	next   record.EventSink
	warn   func(logline.Line)
	warned []bool // for failures that may pass, for those that last, or both
}

func (s *sink) Create(event *corev1.Event) (*corev1.Event, error) {
	return s.write(event, s.next.Create)
}

func (s *sink) Update(event *corev1.Event) (*corev1.Event, error) {
	return s.write(event, s.next.Update)
}

func (s *sink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	return s.write(event, func(event *corev1.Event) (*corev1.Event, error) { return s.next.Patch(event, patch) })
}

func (s *sink) write(event *corev1.Event, send func(*corev1.Event) (*corev1.Event, error)) (*corev1.Event, error) {
	for {
		written, err := send(event)
		// The others are routine: an Event that has expired is made again, and one that exists got through at an earlier try.
		if err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) {
			if err == nil {
				s.warned = nil
			}
			return written, err
		}
		failure, mayPass := classify(err)
		if !slices.Contains(s.warned, mayPass) {
			s.warned = append(s.warned, mayPass)
			s.warn(notWritten(failure, mayPass, event.Namespace))
		}
		if !mayPass {
			return nil, err
		}
		select {
		case <-s.ctx.Done():
			return nil, err
		case <-time.After(retryEvery):
		}
	}
}

func classify(err error) (failure apisync.Failure, mayPass bool) {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		if errors.Is(err, context.Canceled) { // for a change of address
			return apisync.NoReply, true
		}
		return apisync.FromError(err), true
	}
	code := int(status.Status().Code)
	return apisync.FromStatus(code, apisync.List), code >= http.StatusInternalServerError || code == http.StatusTooManyRequests
}

func notWritten(failure apisync.Failure, mayPass bool, namespace string) logline.Line {
	next := "They are only in this log."
	if mayPass {
		next = "They are kept until the API takes them."
	} else if failure.Reason == advice.Forbidden {
		next = fmt.Sprintf("Let this pod's ServiceAccount create and patch events in the namespace %q, as the chart's value events does.", namespace)
	}
	return logline.New(logline.Events, fmt.Sprintf("cannot write Kubernetes Events: %s (%s). %s", failure.Reason, failure.Detail, next), "reason", string(failure.Reason))
}

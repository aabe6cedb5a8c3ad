// Package redial holds a request to the API until it gets a connection. Given the error instead,
// client-go would wait up to a minute between tries, and so notice the API's return that late.
//
// Only what never reached the server is tried again. Any response, such as a 429 or a 503, goes to client-go and its backoff.
package redial

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/metrics"

	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
	"github.com/loopguard/loopguard/plugin/internal/host"
)

const (
	// pause is the least time between two tries. Up to half as much is added, so that replicas do not keep step.
	pause = time.Second
	// knockLimit is how long the kernel sends a connection's first packet every second. After that it doubles its wait.
	knockLimit = 2 * time.Second
)

var (
	errOvertaken = errors.New("a newer connection got through first")
	errPanic     = errors.New("loopguard recovered from a panic")
)

// Wrap returns a transport that holds requests until ctx ends. client-go's own context for a list never does.
func Wrap(ctx context.Context, next http.RoundTripper) http.RoundTripper {
	return transport{ctx, next, new(net.Dialer).DialContext}
}

type transport struct {
	ctx  context.Context
	next http.RoundTripper
	dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(request *http.Request) (response *http.Response, err error) {
	defer host.Recover(func() { response, err = nil, errPanic }) // for every transport of ours, since this is the outermost
	if request.Body != nil {
		return t.next.RoundTrip(request)
	}
	for {
		var connected bool
		switch response, connected, err = t.try(request); {
		case errors.Is(err, errOvertaken):
			continue
		case err == nil || connected || !apisync.FromError(err).Reason.IsNetwork():
			return response, err
		}
		select {
		case <-t.ctx.Done():
			return nil, err
		case <-request.Context().Done():
			return nil, err
		case <-time.After(wait.Jitter(pause, 0.5)):
			// As client-go would have, for the alerts on coredns_kubernetes_rest_client_requests_total.
			metrics.RequestResult.Increment(request.Context(), "<error>", request.Method, request.URL.Host)
		}
	}
}

// try sends the request once. If its first packets are dropped, it ends with errOvertaken as soon as the way is open again.
func (t transport) try(request *http.Request) (response *http.Response, connected bool, err error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	dialling, stopKnocking := context.WithCancel(ctx)
	defer stopKnocking()
	var gotConn atomic.Bool
	var address atomic.Pointer[string]
	trace := &httptrace.ClientTrace{
		ConnectStart: func(_, to string) { address.Store(&to) },
		ConnectDone: func(_, _ string, err error) {
			if err == nil {
				stopKnocking()
			}
		},
		GotConn: func(httptrace.GotConnInfo) { gotConn.Store(true); stopKnocking() },
	}
	knocking := time.AfterFunc(knockLimit, func() {
		defer host.Recover(func() {})
		if t.knock(dialling, &address) {
			cancel(errOvertaken)
		}
	})
	defer knocking.Stop()

	if response, err = t.next.RoundTrip(request.WithContext(httptrace.WithClientTrace(ctx, trace))); err == nil {
		response.Body = body{response.Body, cancel}
		return response, true, nil
	}
	if cancel(nil); errors.Is(context.Cause(ctx), errOvertaken) {
		err = errOvertaken
	}
	return nil, gotConn.Load(), err
}

// knock opens and closes a TCP connection to the address that is being dialled. It reports whether that worked before dialling ended.
func (t transport) knock(dialling context.Context, address *atomic.Pointer[string]) (opened bool) {
	for dialling.Err() == nil && t.ctx.Err() == nil && !opened {
		ctx, cancel := context.WithTimeout(t.ctx, knockLimit) // not the request's, which has its trace
		if to := address.Load(); to != nil {
			if conn, err := t.dial(ctx, "tcp", *to); err == nil {
				conn.Close()
				opened = true
				cancel()
			}
		}
		<-ctx.Done()
		cancel()
	}
	return opened && dialling.Err() == nil
}

// body releases the try's context.
type body struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b body) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

package kubetap

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/coredns/coredns/plugin/kubernetes"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
	"github.com/loopguard/loopguard/plugin/internal/host"
)

// Tap is safe for concurrent use.
type Tap struct {
	Address   string // of the API server
	InCluster bool   // the client has the pod's own credentials
	plugin    *kubernetes.Kubernetes

	mu         sync.Mutex // guards all below
	tracker    *apisync.Tracker
	latest     map[apisync.Stream]*exchange
	namespaces map[string]bool // nil unless they are noted
}

func newTap(address string, plugin *kubernetes.Kubernetes) *Tap {
	return &Tap{
		Address: address, InCluster: plugin.ClientConfig == nil && len(plugin.APIServerList) == 0, plugin: plugin,
		tracker: apisync.NewTracker(time.Now()), latest: map[apisync.Stream]*exchange{},
	}
}

// Status returns the present state. hasSynced is the word of the plugin's controller on its first sync.
func (t *Tap) Status(hasSynced bool) apisync.Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tracker.Status(hasSynced, time.Now())
}

// exchange is one request, and then the body of its response.
type exchange struct {
	io.ReadCloser
	tap    *Tap
	stream apisync.Stream
	list   *listScanner   // nil unless a streaming list is arriving
	copied *io.PipeWriter // nil unless something else reads the body too
}

func (t *Tap) begin(request apisync.Request) *exchange {
	e := &exchange{tap: t, stream: request.Stream}
	if request.Kind == apisync.InitialWatch {
		e.list = new(listScanner)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest[request.Stream] = e
	t.tracker.Requested(request, time.Now())
	return e
}

// record drops the late events of a request that the next one has replaced.
func (e *exchange) record(event func(*apisync.Tracker, time.Time)) {
	e.tap.mu.Lock()
	defer e.tap.mu.Unlock()
	if e.tap.latest[e.stream] == e {
		event(e.tap.tracker, time.Now())
	}
}

func (e *exchange) Read(p []byte) (n int, err error) {
	defer host.Recover(func() { n, err = 0, io.ErrUnexpectedEOF })
	n, err = e.ReadCloser.Read(p)
	if e.copied != nil {
		_, _ = e.copied.Write(p[:n])
	}
	listed := e.list != nil && e.list.finds(p[:n])
	if listed {
		e.list = nil
	}
	e.record(func(t *apisync.Tracker, now time.Time) {
		if n > 0 {
			t.Received(e.stream, now)
		}
		if listed {
			t.Listed(e.stream, now)
		}
		if err != nil {
			t.Ended(e.stream, utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsTimeout(err), now)
		}
	})
	return n, err
}

func (e *exchange) Close() error {
	defer host.Recover(func() {})
	if e.copied != nil {
		e.copied.Close()
	}
	e.record(func(t *apisync.Tracker, now time.Time) { t.Ended(e.stream, false, now) })
	return e.ReadCloser.Close()
}

// transport changes nothing in a request or a response.
type transport struct {
	next http.RoundTripper
	tap  *Tap
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (tr transport) WrappedRoundTripper() http.RoundTripper { return tr.next }

func (tr transport) RoundTrip(request *http.Request) (*http.Response, error) {
	identity := apisync.Identify(request.URL)
	stream, e := identity.Stream, tr.tap.begin(identity)
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		e.record(func(t *apisync.Tracker, _ time.Time) { t.Connected(stream) })
	}}
	response, err := tr.next.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))

	e.record(func(t *apisync.Tracker, now time.Time) {
		switch {
		case utilnet.IsHTTP2ConnectionLost(err):
			t.Failed(stream, apisync.NoReply, now)
		case err != nil:
			t.Failed(stream, apisync.FromError(err), now)
		case response.StatusCode != http.StatusOK:
			t.Failed(stream, apisync.FromStatus(response.StatusCode, identity.Kind), now)
		default:
			t.Succeeded(stream, now)
		}
	})
	if err == nil && response.StatusCode == http.StatusOK {
		e.ReadCloser, response.Body, e.copied = response.Body, e, tr.tap.namespaceReader(identity, response)
	}
	return response, err
}

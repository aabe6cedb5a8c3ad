// Package detour is a second way to the API server, for when its usual address cannot be reached.
//
// Requests keep their URL, so TLS checks the same name against the same CA. Until there is a fault they
// also keep client-go's own transport, which a rest.Config.Dial would replace: that one is shared with
// the previous load of the Corefile, so a reload needs no new connection.
package detour

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/loopguard/loopguard/internal/corefile"
)

const (
	// connectPatience is how long a request waits for a connection before other addresses are tried, and between tries.
	connectPatience = time.Second
	// handshakeLimit leaves room for one lost packet.
	handshakeLimit = 2 * time.Second
	// recheckEvery is how often the usual address is tried during a detour.
	recheckEvery = 5 * time.Second
	// The usual address must pass every try for the hold-down. That doubles each time that it fails again within the longest.
	leastHoldDown, longestHoldDown = 10 * time.Second, 10 * time.Minute
	// failingLimit is how long a server may answer nothing but errors, or nothing, before a detour leaves it.
	failingLimit = 10 * time.Second
	// shunFor is how long such a server is passed over. It is more than a list may take, so that slow servers cannot pass one round for ever.
	shunFor = 2 * time.Minute
)

// network is how a Router reaches an address. Either method verifies the certificate for the usual one.
type network interface {
	// handshake opens a TLS connection and closes it, with no request.
	handshake(ctx context.Context, address string) error
	// transport returns one whose connections all go to address, and last until ctx ends.
	transport(ctx context.Context, address string) (http.RoundTripper, error)
}

// Failure is why an address could not be used.
type Failure struct {
	Address string
	Err     error
}

// Status is a snapshot.
type Status struct {
	Enabled  bool      // false in the zero Status, which stands for a client with no Router
	Via      string    // the address that is used instead, if any
	UsualErr error     // why, or why Via was used last; nil once the usual address works
	Others   []string  // the addresses that are known
	Failures []Failure // of Others, if the last search found none that works
}

// path is one period of using one address.
type path struct {
	address   string
	began     time.Time
	transport http.RoundTripper // nil for the usual address
	ctx       context.Context   // ends when the Router leaves the path
	leave     context.CancelFunc

	// The Router's mu guards these.
	open       int       // good responses that are being read
	unanswered time.Time // of the first request since the server last answered one properly; may be zero
}

// Router chooses the address for the requests to one API server. It is safe for concurrent use.
type Router struct {
	usual      string
	configured []string
	network    network
	ctx        context.Context
	searching  sync.Mutex
	searched   time.Time // guarded by searching

	mu          sync.Mutex // guards all below
	path        *path
	learned     []string
	connections int // that requests have got on the path
	usualErr    error
	failures    []Failure
	shunned     map[string]time.Time // since when
	returned    time.Time            // when the usual address last ended a detour
	holdDown    time.Duration        // that it had to pass then
}

func newRouter(ctx context.Context, usual string, configured []string, network network) *Router {
	r := &Router{usual: usual, configured: configured, network: network, ctx: ctx, path: &path{address: usual}, shunned: map[string]time.Time{}}
	r.path.ctx, r.path.leave = context.WithCancel(context.Background())
	return r
}

// Learn replaces the learned addresses. An empty list does not, since an API server that stops takes its address out.
func (r *Router) Learn(addresses []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(addresses) > 0 {
		r.learned = addresses[:min(len(addresses), corefile.MaxAPIAddresses)]
	}
}

// Adopt takes over what the Router of an earlier load knows, if that is for the same server.
func (r *Router) Adopt(old *Router) {
	if old.usual != r.usual {
		return
	}
	old.mu.Lock()
	learned, via, usualErr := old.learned, old.path.address, old.usualErr
	old.mu.Unlock()
	r.Learn(learned)
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Contains(r.others(), via) {
		r.usualErr = usualErr
		r.moveTo(via)
	}
}

// Status returns the present state.
func (r *Router) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := Status{Enabled: true, UsualErr: r.usualErr, Others: r.others(), Failures: r.failures}
	if r.path.address != r.usual {
		status.Via = r.path.address
	}
	return status
}

// others is called with mu held.
func (r *Router) others() []string {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.configured, r.learned))))
	return slices.DeleteFunc(all, func(address string) bool { return address == r.usual })
}

func (r *Router) current() *path {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.path
}

func (r *Router) connected(on *path) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if on != r.path {
		return
	}
	r.connections, r.failures = r.connections+1, nil
	if on.address == r.usual {
		r.usualErr = nil
	}
}

// moveTo is called with mu held.
func (r *Router) moveTo(address string) {
	if address == r.path.address {
		return
	}
	next := &path{address: address, began: time.Now()}
	next.ctx, next.leave = context.WithCancel(context.Background())
	if address != r.usual {
		var err error
		if next.transport, err = r.network.transport(next.ctx, address); err != nil {
			r.failures = []Failure{{address, err}}
			next.leave()
			return
		}
		go r.supervise(next)
	}
	r.path.leave()
	r.path = next
}

// locked is for a function that goes on after its use of the state.
func (r *Router) locked(use func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use()
}

package host

import (
	"errors"
	"fmt"
	"sync"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/forward"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

var (
	rejects = counter("max_concurrent_rejects_total", "Counter of the number of queries rejected because the concurrent queries were at maximum.")
	broken  = counter("healthcheck_broken_total", "Counter of the number of complete failures of the healthchecks.")
)

// counter returns one of forward's own. It is private, but the registry hands it to whoever tries to register its twin: TestCountersAreForwardsOwn.
func counter(name, help string) func() prometheus.Counter {
	return sync.OnceValue(func() prometheus.Counter {
		twin := prometheus.NewCounter(prometheus.CounterOpts{Namespace: plugin.Namespace, Subsystem: "forward", Name: name, Help: help})
		if registered, ok := errors.AsType[prometheus.AlreadyRegisteredError](prometheus.Register(twin)); ok {
			if counter, ok := registered.ExistingCollector.(prometheus.Counter); ok {
				return counter
			}
		}
		return twin
	})
}

// Reject does what forward does with a query past max_concurrent, and returns the error that goes with REFUSED.
func Reject(limit int) error {
	rejects().Inc()
	return fmt.Errorf("concurrent queries exceeded maximum %d", limit)
}

// CountAllUnhealthy does what forward does when every upstream has failed its health check.
func CountAllUnhealthy() { broken().Inc() }

// NoHealthy is forward's result for a query that has no other.
func NoHealthy() *reply.Result {
	return &reply.Result{Rcode: dns.RcodeServerFailure, Err: forward.ErrNoHealthy}
}

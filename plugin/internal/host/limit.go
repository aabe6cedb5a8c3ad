package host

import (
	"errors"
	"fmt"
	"sync"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/loopguard/loopguard/plugin/internal/forwarding/reply"
)

// rejects is forward's own counter. It is private, but the registry hands it to whoever tries to register its twin.
var rejects = sync.OnceValue(func() prometheus.Counter {
	twin := prometheus.NewCounter(prometheus.CounterOpts{
		Namespace: plugin.Namespace, Subsystem: "forward", Name: "max_concurrent_rejects_total",
		Help: "Counter of the number of queries rejected because the concurrent queries were at maximum.",
	})
	if registered, ok := errors.AsType[prometheus.AlreadyRegisteredError](prometheus.Register(twin)); ok {
		if counter, ok := registered.ExistingCollector.(prometheus.Counter); ok {
			return counter
		}
	}
	return twin
})

// Reject does what forward does with a query past max_concurrent: TestRejectIsForwardsOwn.
func Reject(limit int) reply.Result {
	rejects().Inc()
	return reply.Result{Rcode: dns.RcodeRefused, Err: fmt.Errorf("concurrent queries exceeded maximum %d", limit)}
}

package plugin

import (
	"context"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/metrics"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/overload"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

const overloadReportEvery = time.Second

// floodWatch is the process's, as the sockets are, since a reload hands those on.
type floodWatch struct {
	listeners atomic.Pointer[map[string]*overload.Listener] // by server label

	mu     sync.Mutex // guards the rest
	report *report.Overloads
	owner  *instance // that serves
	cancel context.CancelFunc
}

var floods = sync.OnceValue(func() *floodWatch {
	w := &floodWatch{report: collector().AddOverloads()}
	w.listeners.Store(new(map[string]*overload.Listener))
	return w
})

// start watches the plain DNS listeners of a load's guarded blocks, and their forwards' slots.
func (w *floodWatch) start(inst *instance) {
	out, fair := report.Output{Log: log}, map[string]bool{}
	for _, b := range inst.blocks {
		if b.parsed.Guard.Events {
			out = b.output()
		}
		for _, server := range b.site().Servers {
			if strings.HasPrefix(server, "dns://") {
				fair[server] = fair[server] || b.parsed.Guard.FairShare
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.release()
	listeners := map[string]*overload.Listener{}
	for server, fair := range fair {
		sockets, err := overload.FindSockets(listenerOf(server))
		if err == nil {
			if listeners[server] = (*w.listeners.Load())[server]; listeners[server] == nil {
				listeners[server] = new(overload.Listener)
			}
			err = listeners[server].Open(sockets, fair, time.Now())
		}
		if fair {
			noFairShare(server, err)
		}
	}
	w.listeners.Store(&listeners)

	ctx, cancel := context.WithCancel(context.Background())
	w.owner, w.cancel = inst, cancel
	w.tell(time.Now(), out) // so that a reload leaves no gap in the gauge
	// Two goroutines, so that a log that nobody reads cannot leave a filter in place.
	go host.Every(ctx, overload.TickEvery, func(time.Time) {
		for server, listener := range listeners {
			if err := listener.Tick(time.Now()); err != nil {
				go noFairShare(server, err)
			}
		}
	})
	go host.Every(ctx, overloadReportEvery, func(now time.Time) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if ctx.Err() == nil {
			w.tell(now, out)
		}
	})
}

func noFairShare(server string, err error) {
	if err != nil {
		log.Warning(report.NoFairShare(server, err).String())
	}
}

func (w *floodWatch) tell(now time.Time, out report.Output) {
	var shortages []report.Shortage
	for _, b := range w.owner.blocks {
		shortages = append(shortages, b.guard.Shortages()...)
	}
	for server, listener := range *w.listeners.Load() {
		shortages = append(shortages, report.OfSocket(server, surroundings(nil).Place, listener.Shortage()))
	}
	w.report.Sync(now, out, shortages)
}

func (w *floodWatch) stop(inst *instance) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.owner == inst { // else it has failed to load
		w.release()
	}
}

func (w *floodWatch) release() {
	if w.owner == nil {
		return
	}
	w.cancel()
	w.owner = nil
	w.report.Hide()
	for _, listener := range *w.listeners.Load() {
		listener.Close()
	}
}

// counter comes before the plugins of every block, guarded or not, since a socket is shared by all on its address.
type counter struct {
	*floodWatch
	next coreplugin.Handler
}

// Name is not loopguard, by which the ready plugin finds the block's own handler.
func (counter) Name() string { return "loopguard_count" }

func (c counter) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	if _, isUDP := w.RemoteAddr().(*net.UDPAddr); isUDP {
		if listener := (*c.listeners.Load())[metrics.WithServer(ctx)]; listener != nil {
			listener.Count(host.AddressOf(w), r.Question[0].Name)
		}
	}
	if c.next == nil {
		return dns.RcodeRefused, nil // as CoreDNS answers for an empty block
	}
	return c.next.ServeDNS(ctx, w, r)
}

package plugin

import (
	"context"

	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/plugin/internal/host"
)

// handler takes the queries that would have gone to the block's forwards.
type handler struct{ *block }

func (handler) Name() string { return name }

func (h handler) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	return h.guard.ServeDNS(ctx, w, r)
}

// entrance is the first handler of a block that has a forward.
type entrance struct {
	*block
	next coreplugin.Handler
}

func (*entrance) Name() string { return name }

func (e *entrance) ServeDNS(ctx context.Context, w dns.ResponseWriter, r *dns.Msg) (int, error) {
	host.ReserveStack(false)
	return e.next.ServeDNS(ctx, e.guard.Front(w, r), r)
}

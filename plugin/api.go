package plugin

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
	"github.com/loopguard/loopguard/plugin/internal/api/detour"
	"github.com/loopguard/loopguard/plugin/internal/api/kubetap"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

const apiCheckEvery = 250 * time.Millisecond

// apiWatch is loopguard's part in a block's kubernetes plugin. It is empty if there is none.
type apiWatch struct {
	tap    *kubetap.Tap
	router *detour.Router // nil if there is no second way
	report *report.API
	stop   context.CancelFunc
}

// wireAPI catches the kubernetes plugin as CoreDNS builds the chain, which is before it starts.
func (b *block) wireAPI(inst *instance) {
	ctx, cancel := context.WithCancel(context.Background())
	b.mu.Lock()
	b.api.stop = cancel
	b.mu.Unlock()
	err := errors.New("this binary's kubernetes plugin is not the one loopguard knows")
	var attach sync.Once
	b.Observe(func(built coreplugin.Handler) {
		if k, ok := built.(*kubernetes.Kubernetes); ok {
			attach.Do(func() {
				b.api.tap, err = kubetap.Attach(k, func(config *rest.Config) { b.addSecondWay(ctx, config, inst.predecessors) })
			})
		}
	})

	created := time.Now()
	start := sync.OnceValue(func() error {
		if err != nil {
			warn(b.parsed.Guard.Position, fmt.Sprintf("API sync is not reported, and the kubernetes plugin runs as usual: %v. Set api_sync off to silence this.", err))
			return nil
		}
		var before apisync.State
		for _, old := range inst.predecessors {
			if b.succeeds(old) && old.api.report != nil && before != apisync.Synced {
				before = old.api.report.State()
			}
		}
		b.watchAPI(ctx, collector().AddAPI(b.site(), b.parsed.Zones[0], b.api.tap.Address, b.output(), before, created))
		return nil
	})
	// The kubernetes plugin's OnStartup blocks while it waits for the API, and only OnFirstStartup runs before it.
	b.OnFirstStartup(start)
	b.OnStartup(start)
}

func (b *block) addSecondWay(ctx context.Context, config *rest.Config, predecessors []*block) {
	option := b.parsed.Guard.APIFallback
	if option.Off {
		return
	}
	router, err := detour.New(ctx, config, option.Addresses)
	if err != nil {
		if len(option.Addresses) > 0 {
			warn(option.Position, fmt.Sprintf("these API addresses are not used, because %v", err))
		}
		return
	}
	for _, old := range predecessors {
		if old.api.router != nil {
			router.Adopt(old.api.router)
		}
	}
	config.Wrap(router.Wrap)
	b.api.router = router
}

// shareWithEvents is called once the load serves, since the router of one that fails is stopped.
func (a *apiWatch) shareWithEvents() {
	if a.tap != nil && a.tap.InCluster {
		podRouter.Store(a.router)
	}
}

func (b *block) watchAPI(ctx context.Context, api *report.API) {
	b.mu.Lock()
	b.api.report = api
	b.mu.Unlock()
	if podRouter.Load() == nil {
		b.api.shareWithEvents() // the first start may have a fault to tell before it serves
	}

	update := func(now time.Time) {
		status, way := b.api.tap.Status(), detour.Status{}
		if router := b.api.router; router != nil {
			if status.State != apisync.Syncing {
				router.Learn(b.api.tap.OwnAddresses())
			}
			way = router.Status()
		}
		if ctx.Err() == nil { // a stopped router leaves its detour, which is no news
			api.Update(status, way, now)
		}
	}
	update(time.Now())
	go func() {
		ticker := time.NewTicker(apiCheckEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case now := <-ticker.C:
				update(now)
			}
		}
	}()
}

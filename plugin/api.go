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

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
	"github.com/loopguard/loopguard/plugin/internal/api/detour"
	"github.com/loopguard/loopguard/plugin/internal/api/kubetap"
	"github.com/loopguard/loopguard/plugin/internal/api/snapshot"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

const apiCheckEvery = 250 * time.Millisecond

// apiWatch is loopguard's part in a block's kubernetes plugin. It is empty if there is none.
type apiWatch struct {
	tap    *kubetap.Tap
	router *detour.Router // nil if there is no second way
	cache  *snapshot.Cache
	origin snapshot.Origin
	file   *snapshot.File // nil without the option snapshot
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
	directive := corefile.Split(inst.load.File, b.source.Tokens["kubernetes"])[0]
	path := b.snapshotPath(inst, directive) // here, since chains are built in no fixed order
	var attach sync.Once
	b.Interpose(func(built coreplugin.Handler) coreplugin.Handler {
		if k, ok := built.(*kubernetes.Kubernetes); ok {
			if attach.Do(func() { err = b.attach(ctx, k, directive, path, inst.predecessors) }); err == nil && b.api.origin.VerifiesPods() {
				return b.api.cache.VerifiedPods(k)
			}
		}
		return built
	})

	created := time.Now()
	start := sync.OnceFunc(func() {
		var before apisync.State
		for _, old := range inst.predecessors {
			if b.succeeds(old) && old.api.report != nil && before != apisync.Synced {
				before = old.api.report.State()
			}
		}
		b.watchAPI(ctx, collector().AddAPI(b.site(), b.parsed.Zones[0], b.api.tap.Address, b.output(), before, created))
	})
	// The kubernetes plugin's OnStartup blocks while it waits for the API. OnFirstStartup runs before it, and our OnStartup after.
	waited, endWait := context.WithCancel(ctx)
	isReload := true
	b.OnFirstStartup(func() error {
		if isReload = false; err == nil {
			go b.api.startFromFile(waited)
			start()
		}
		return nil
	})
	b.OnStartup(func() error {
		if endWait(); err != nil {
			warn(b.parsed.Guard.Position, fmt.Sprintf("API sync is not reported, and the kubernetes plugin runs as usual: %v. Set api_sync off to silence this.", err))
			return nil
		}
		if isReload {
			b.api.takeOver(inst.predecessors)
		}
		start()
		return nil
	})
}

func (b *block) attach(ctx context.Context, k *kubernetes.Kubernetes, directive corefile.Directive, snapshotPath string, predecessors []*block) (err error) {
	b.api.tap, err = kubetap.Attach(ctx, k, func(config *rest.Config) {
		b.api.origin = snapshot.NewOrigin(config, directive)
		b.addSecondWay(ctx, config, predecessors)
	})
	if err != nil {
		return err
	}
	b.api.cache = snapshot.Attach(k)
	if snapshotPath != "" {
		b.api.file = &snapshot.File{Path: snapshotPath, Origin: b.api.origin}
		b.api.tap.NoteNamespaces()
	}
	return nil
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

	if b.api.file != nil {
		go b.api.keepSaving(ctx, b.output())
	}
	defer func() { go host.Every(ctx, apiCheckEvery, func(now time.Time) { b.api.update(ctx, now) }) }()
	defer host.Recover(func() {})
	b.api.update(ctx, time.Now())
}

func (a *apiWatch) update(ctx context.Context, now time.Time) {
	var savedAsOf time.Time
	if saved := a.cache.InUse(); saved != nil {
		savedAsOf = saved.AsOf
	}
	status, way := a.tap.Status(a.cache.Synced()), detour.Status{}
	if status.Watching {
		a.cache.Confirm(now)
	}
	if a.router != nil {
		if a.cache.HasSynced() {
			a.router.Learn(a.tap.OwnAddresses())
		}
		way = a.router.Status()
	}
	if ctx.Err() == nil { // a stopped router leaves its detour, which is no news
		a.report.Update(status, way, savedAsOf, now)
	}
}

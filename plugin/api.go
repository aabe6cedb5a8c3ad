package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	coreplugin "github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/kubernetes"

	"github.com/loopguard/loopguard/plugin/internal/apisync"
	"github.com/loopguard/loopguard/plugin/internal/kubetap"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

const apiCheckEvery = 250 * time.Millisecond

// apiWatch is the reporting of a block's API sync. It is empty if there is none.
type apiWatch struct {
	report *report.API
	stop   func()
}

// wireAPI catches the kubernetes plugin as CoreDNS builds the chain, which is before it starts.
func (b *block) wireAPI(inst *instance) {
	var tap *kubetap.Tap
	err := errors.New("this binary's kubernetes plugin is not the one loopguard knows")
	var attach sync.Once
	b.Observe(func(built coreplugin.Handler) {
		if k, ok := built.(*kubernetes.Kubernetes); ok {
			attach.Do(func() { tap, err = kubetap.Attach(k) })
		}
	})

	created := time.Now()
	start := sync.OnceValue(func() error {
		if err != nil {
			warn(b.parsed.Guard.Position, fmt.Sprintf("API sync is not reported, and the kubernetes plugin runs as usual: %v. Set api_sync off to silence this.", err))
			return nil
		}
		wasSynced := slices.ContainsFunc(inst.predecessors, func(old *block) bool {
			return b.succeeds(old) && old.api.report != nil && old.api.report.State() == apisync.Synced
		})
		b.watchAPI(tap, collector().AddAPI(b.site(), b.parsed.Zones[0], tap.Address, wasSynced, created))
		return nil
	})
	// The kubernetes plugin's OnStartup blocks while it waits for the API, and only OnFirstStartup runs before it.
	b.OnFirstStartup(start)
	b.OnStartup(start)
}

func (b *block) watchAPI(tap *kubetap.Tap, api *report.API) {
	ctx, cancel := context.WithCancel(context.Background())
	b.mu.Lock()
	b.api = apiWatch{api, func() { cancel(); api.Close() }}
	b.mu.Unlock()

	api.Update(log, tap.Status(), time.Now())
	go func() {
		ticker := time.NewTicker(apiCheckEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case now := <-ticker.C:
				api.Update(log, tap.Status(), now)
			}
		}
	}()
}

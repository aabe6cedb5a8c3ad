package plugin

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"

	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/api/detour"
	"github.com/loopguard/loopguard/plugin/internal/report"
	"github.com/loopguard/loopguard/plugin/internal/report/events"
)

// podRouter belongs to the latest kubernetes plugin that uses the pod's own credentials. Events take the same way to the API.
var podRouter atomic.Pointer[detour.Router]

// recorder is the process's, so that Events that wait for the API outlive a reload. It is nil if there can be none.
var recorder = sync.OnceValue(func() report.Recorder {
	warn := func(line logline.Line) { log.Warning(line.String()) }
	var started *events.Recorder
	config, err := rest.InClusterConfig()
	if err == nil {
		config.Wrap(func(usual http.RoundTripper) http.RoundTripper { return podTransport{usual} })
		started, err = events.Start(context.Background(), config, warn)
	}
	if err != nil {
		warn(logline.New(logline.Events, fmt.Sprintf("cannot write Kubernetes Events: %v. Run in a pod that has its ServiceAccount token, or turn events off.", err)))
		return nil
	}
	return started
})

type podTransport struct{ usual http.RoundTripper }

func (t podTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if router := podRouter.Load(); router != nil {
		return router.Wrap(t.usual).RoundTrip(request)
	}
	return t.usual.RoundTrip(request)
}

func (b *block) output() report.Output {
	if b.parsed.Guard.Events {
		return report.Output{Log: log, Events: recorder()}
	}
	return report.Output{Log: log}
}

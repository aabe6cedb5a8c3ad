package host

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/coredns/coredns/plugin/metrics/vars"
	clog "github.com/coredns/coredns/plugin/pkg/log"

	"github.com/loopguard/loopguard/internal/logline"
)

// Recover does for a goroutine of ours what CoreDNS does for a request's: it logs a panic
// and counts it in coredns_panics_total. Then it calls recovered. It must be deferred.
func Recover(recovered func()) {
	if cause := recover(); cause != nil {
		clog.NewWithPlugin(pluginName).Error(logline.New(logline.Panic,
			fmt.Sprintf("Recovered from panic: %v. This is a bug: please report it with this line.", cause), "stack", string(debug.Stack())).String())
		vars.Panic.Inc()
		recovered()
	}
}

// Every calls do at each interval until ctx ends. After a panic it waits a minute, so that one that repeats does not flood the log.
func Every(ctx context.Context, interval time.Duration, do func(now time.Time)) {
	for wait := interval; ; {
		select {
		case <-ctx.Done():
			return
		case now := <-time.After(wait):
			func() {
				defer Recover(func() { wait = time.Minute })
				wait = interval
				do(now)
			}()
		}
	}
}

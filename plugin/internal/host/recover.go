package host

import (
	"fmt"
	"runtime/debug"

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

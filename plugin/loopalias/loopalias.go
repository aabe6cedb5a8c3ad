// Package loopalias makes a bare `loop` mean a bare `loopguard`. It takes the
// place of CoreDNS's loop plugin: importing both panics. It also warns at start if nothing is guarded.
package loopalias

import (
	coreplugin "github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/plugin"
)

func init() { coreplugin.Register("loop", plugin.Setup) }

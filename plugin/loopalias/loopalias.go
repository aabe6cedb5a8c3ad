// Package loopalias makes a bare `loop` mean a bare `loopguard`. It takes the
// place of CoreDNS's loop plugin: importing both panics.
package loopalias

import (
	coreplugin "github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/plugin"
)

func init() { coreplugin.Register("loop", plugin.Setup) }

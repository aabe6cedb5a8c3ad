// Package loopguard registers the loopguard directive with CoreDNS. To add it to
// a build, put this line in plugin.cfg, before forward:
//
//	loopguard:github.com/loopguard/loopguard
package loopguard

import (
	coreplugin "github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/plugin"
)

func init() { coreplugin.Register("loopguard", plugin.Setup) }

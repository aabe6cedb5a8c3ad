// Package version tells which loopguard this is.
package version

import "runtime/debug"

const modulePath = "github.com/loopguard/loopguard"

// stamped is set by the Makefile, through the linker.
var stamped string

// String returns the stamped version, else the module's version, else "dev".
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module.Path == modulePath && module.Version != "" && module.Version != "(devel)" {
				return module.Version
			}
		}
	}
	return "dev"
}

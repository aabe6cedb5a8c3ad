package probe

import (
	"fmt"
	"strings"
)

// A check asks an upstream ordinary questions. If one comes back through a loop, this server must not answer it,
// or that would pass for the upstream's own answer. So its name is either made up, or stamped with letter case.

const madeUpLength = len(prefix) + 16

// MadeUp returns a name under zone, which no cache has if random is new.
func MadeUp(random uint64, zone string) string {
	return fmt.Sprintf("%s%016x.%s", prefix, random, strings.TrimPrefix(DeepestZone(zone), "."))
}

// Stamp returns name in lower case but for its second and fourth letter, which is how nobody writes a name.
func Stamp(name string) string {
	stamped, letters := []byte(strings.ToLower(name)), 0
	for i, c := range stamped {
		if 'a' <= c && c <= 'z' {
			if letters++; letters == 2 || letters == 4 {
				stamped[i] = c - 'a' + 'A'
			}
		}
	}
	return string(stamped)
}

// MayBeChecking reports whether name may have come from MadeUp or Stamp. It does not allocate for a name in lower case.
func MayBeChecking(name string) bool {
	return strings.IndexByte(name, '.') == madeUpLength && strings.EqualFold(name[:len(prefix)], prefix) ||
		name != strings.ToLower(name) && name == Stamp(name)
}

package probe

import "strings"

// A check asks an upstream ordinary names. If one comes back through a loop, this server may answer it, and that
// must not pass for the upstream's own answer. Letter case tells such a name from a client's, and changes no answer.

// Stamp returns name in lower case, but for its second letter.
func Stamp(name string) string {
	name = strings.ToLower(name)
	if at := secondLetter(name); at >= 0 {
		return name[:at] + strings.ToUpper(name[at:at+1]) + name[at+1:]
	}
	return name
}

// IsStamped reports whether name may have come from Stamp. It does not allocate for a name in lower case.
func IsStamped(name string) bool {
	at := secondLetter(name)
	return at >= 0 && name[at] <= 'Z' && name == Stamp(name)
}

func secondLetter(name string) int {
	seen := false
	for i := range len(name) {
		if lower := name[i] | ('a' - 'A'); 'a' <= lower && lower <= 'z' {
			if seen {
				return i
			}
			seen = true
		}
	}
	return -1
}

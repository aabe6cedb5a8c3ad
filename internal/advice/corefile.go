package advice

import (
	"fmt"
	"strings"
)

// AddNameserver says what to do about a forward whose files name no nameserver.
func AddNameserver(place Place) string {
	if place == InKubernetes {
		return "Add a nameserver line. For /etc/resolv.conf, add it to the node's file that the kubelet's resolvConf names, and recreate this pod."
	}
	return "Add a nameserver line."
}

// UnknownDirective says what to do about a directive that is not among those of the binary.
func UnknownDirective(name string, directives []string) string {
	switch {
	case name == "proxy":
		return "write forward, which has replaced proxy"
	case strings.HasSuffix(name, "{") || strings.HasSuffix(name, "}"):
		return "put a space between the name and the brace"
	}
	for _, known := range directives {
		if name != known && differsByOneTypo(strings.ToLower(name), known) {
			return fmt.Sprintf("write %s, if that is what was meant", known)
		}
	}
	return "remove the line, or run a CoreDNS that is built with that plugin"
}

// differsByOneTypo allows one letter to be added, dropped, changed or swapped with the next.
func differsByOneTypo(a, b string) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && b == string([]byte{a[1], a[0]})
}

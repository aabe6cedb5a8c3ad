// Package dnsname compares fully qualified names in presentation format.
package dnsname

import (
	"strings"

	"github.com/miekg/dns"
)

// Under reports whether name is zone or lies below it, in any letter case.
// Unlike dns.IsSubDomain it does not allocate, so the query path can use it.
func Under(name, zone string) bool {
	if zone == "." {
		return true
	}
	cut := len(name) - len(zone)
	if cut < 0 || !strings.EqualFold(name[cut:], zone) {
		return false
	}
	if cut == 0 {
		return true
	}
	escapes := 0
	for i := cut - 2; i >= 0 && name[i] == '\\'; i-- {
		escapes++
	}
	return name[cut-1] == '.' && escapes%2 == 0
}

// UnderAny reports whether name is under one of the zones.
func UnderAny(name string, zones []string) bool {
	for _, zone := range zones {
		if Under(name, zone) {
			return true
		}
	}
	return false
}

// Parent returns name without its first label. The root is its own parent.
func Parent(name string) string {
	next, end := dns.NextLabel(name, 0)
	if end {
		return "."
	}
	return name[next:]
}

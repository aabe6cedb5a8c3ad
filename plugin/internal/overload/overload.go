// Package overload finds out who takes what has run out, slots or room in a UDP socket, and keeps some for the others.
// Its memory does not depend on the number of clients or names.
package overload

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/net/publicsuffix"
)

// heavyShare is what a client or a domain must take more than, to be named.
const heavyShare = 0.05

// Shortage is what has been turned away since it was last asked for, and who had the most then. It is zero if all was served.
type Shortage struct {
	Lost    int // queries
	Clients []Heavy[netip.Addr]
	Domains []Heavy[string]

	Hopeless bool // every upstream was down, which is what fills the slots then
	Filtered bool // fair_share chose what to drop
}

// Heavy is a client or a domain, and its share from 0 to 1.
type Heavy[K comparable] struct {
	Key   K
	Share float64
}

// heaviest returns the keys with more than heavyShare of total, and more than least. The largest is first.
func heaviest[K comparable](counts map[K]float64, total, least float64) (heavy []Heavy[K]) {
	for key, count := range counts {
		if count > max(least, heavyShare*total) {
			heavy = append(heavy, Heavy[K]{key, count / total})
		}
	}
	slices.SortFunc(heavy, func(a, b Heavy[K]) int { return cmp.Compare(b.Share, a.Share) })
	return heavy
}

// domainOf returns the registered domain of a name, such as example.co.uk., in lower case. The private part of the
// public suffix list is not used: all the names under a hosting company's suffix are on its servers, and fail together.
func domainOf(name string) string {
	name = strings.ToLower(name)
	suffix, icann := publicsuffix.PublicSuffix(strings.TrimSuffix(name, "."))
	for !icann && strings.Contains(suffix, ".") {
		suffix, icann = publicsuffix.PublicSuffix(suffix[strings.IndexByte(suffix, '.')+1:])
	}
	start, _ := dns.PrevLabel(name, strings.Count(suffix, ".")+2)
	return name[start:]
}

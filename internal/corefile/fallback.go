package corefile

import (
	"fmt"
	"slices"

	"github.com/coredns/coredns/plugin/pkg/transport"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/dnsname"
	"github.com/loopguard/loopguard/internal/resolvconf"
)

// Fallback is the fallback option (Zone is empty) or the fallback_for option of one zone.
type Fallback struct {
	Zone string
	To   []Target
}

// fallbackIndex is -1 if the zone has no fallback. The general one's zone is empty.
func (g *Guard) fallbackIndex(zone string) int {
	return slices.IndexFunc(g.Fallbacks, func(f Fallback) bool { return f.Zone == zone })
}

func (g *Guard) addFallback(zone string, targets []string, at Position) error {
	index := g.fallbackIndex(zone)
	if index < 0 {
		index, g.Fallbacks = len(g.Fallbacks), append(g.Fallbacks, Fallback{Zone: zone})
	}
	fallback := &g.Fallbacks[index]
	for _, text := range targets {
		target := ParseTarget(text, at)
		switch {
		case !target.Supported():
			return newError(at, fmt.Sprintf("bad fallback %q", text), "forward speaks only dns://, tls://, https:// and quic://")
		case target.Kind == HostName || target.Kind == Address && target.Addr.Port() == 0:
			return newError(at, fmt.Sprintf("bad fallback %q", text),
				"write an IP address with an optional port, or the path of a resolv.conf (a host name cannot be looked up while DNS loops)")
		case len(fallback.To) == resolvconf.MaxServers:
			return newError(at, fmt.Sprintf("more than %d fallbacks, which is all that forward takes", resolvconf.MaxServers), "remove some")
		}
		fallback.To = append(fallback.To, target)
	}
	return nil
}

// hostResolverFiles are where systemd-resolved and NetworkManager list a machine's real nameservers.
func hostResolverFiles(at Position) (files []Target) {
	for _, path := range []string{advice.SystemdResolvConf, advice.NetworkManagerResolvConf} {
		files = append(files, Target{Position: at, Text: path, Kind: File, Transport: transport.DNS, Path: path, OfHost: true})
	}
	return files
}

// allFallbacks has the host's resolvers at the head of the general fallback.
func (g *Guard) allFallbacks() []Fallback {
	all := slices.Clone(g.Fallbacks)
	if i := g.fallbackIndex(""); i >= 0 {
		all[i].To = slices.Concat(g.HostResolvers, all[i].To)
	} else if g.HostResolvers != nil {
		all = append(all, Fallback{To: g.HostResolvers})
	}
	return all
}

// pairFallbacks gives each forward the fallbacks that it may use.
func (b *Block) pairFallbacks() error {
	for _, fallback := range b.Guard.allFallbacks() {
		used := false
		for i := range b.Forwards {
			forward := &b.Forwards[i]
			if !b.appliesTo(fallback, i) {
				continue
			}
			used = true
			allowed, err := b.withoutDowngrade(fallback, *forward)
			if err != nil {
				return err
			}
			forward.Fallbacks = append(forward.Fallbacks, allowed)
		}
		if i := slices.IndexFunc(fallback.To, func(t Target) bool { return !t.InEnv() }); !used && i >= 0 {
			b.Warnings = append(b.Warnings, *newError(fallback.To[i].Position, "this fallback applies to no forward of the block, so it is never used",
				"fallback needs a forward for the block's whole zone, and fallback_for one that takes its zone"))
		}
	}
	return nil
}

func (b *Block) appliesTo(fallback Fallback, index int) bool {
	forward := b.Forwards[index]
	if fallback.Zone == "" {
		return b.CoversAll(forward)
	}
	return slices.ContainsFunc(b.Scopes(forward), func(scope string) bool {
		if dnsname.Under(fallback.Zone, scope) {
			takenEarlier := slices.ContainsFunc(b.Forwards[:index], func(earlier Forward) bool { return earlier.keepsAll(fallback.Zone) })
			return forward.Matches(fallback.Zone) && !takenEarlier
		}
		// A longer match that also holds the whole scope leaves this one nothing.
		return dnsname.Under(scope, fallback.Zone) && !slices.ContainsFunc(b.Guard.Fallbacks, func(other Fallback) bool {
			return len(other.Zone) > len(fallback.Zone) && dnsname.Under(scope, other.Zone)
		})
	})
}

func (b *Block) withoutDowngrade(fallback Fallback, forward Forward) (Fallback, error) {
	if !forward.Encrypted() || b.Guard.AllowPlaintext {
		return fallback, nil
	}
	allowed := Fallback{Zone: fallback.Zone}
	for _, target := range fallback.To {
		if target.Encrypted() {
			allowed.To = append(allowed.To, target)
			continue
		}
		problem := newError(target.Position, fmt.Sprintf("the plaintext fallback %s is not used for the encrypted forward at %s", target.Text, forward.Position),
			"use a tls://, https:// or quic:// fallback, or add allow_plaintext to loopguard")
		if !target.InEnv() {
			return allowed, problem
		}
		b.Warnings = append(b.Warnings, *problem)
	}
	return allowed, nil
}

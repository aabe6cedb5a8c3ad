package upstream

import (
	"slices"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/loops/probe"
)

// upstream fits a directive's options, which it may change, to one of its upstreams or fallbacks.
func fit(options []corefile.Option, target corefile.Target, use instanceKey) host.Upstream {
	drop := func(names ...string) {
		options = slices.DeleteFunc(options, func(o corefile.Option) bool { return slices.Contains(names, o.Name) })
	}
	set := func(name, value string) {
		options = append(options, corefile.Option{Name: name, Args: []string{value}})
	}

	drop("except", "max_concurrent") // the guard applies these, to all of a directive's instances together
	if use.isFallback {
		drop("tls", "tls_servername") // they describe another server
		if target.Encrypted() && target.ServerName != "" {
			set("tls_servername", target.ServerName) // forward ignores the %name of an https:// address
			target.ServerName = ""
		}
	}
	if use.inOrder {
		drop("policy")
		set("policy", "sequential")
	}
	if use.forProbes {
		// A probe is sent once, whatever the upstream's health, and its reply is waited for.
		drop("next", "next_on_nodata", "failover", "max_age")
		set("max_fails", "0")
		set("max_connect_attempts", "1")
		set("read_timeout", max(probe.Window, (&corefile.Forward{Options: options}).ReadTimeout()).String())
		// A reused socket keeps its conntrack entry, and would always reach the same replica behind a VIP.
		set("expire", "0s")
	}
	return host.Upstream{Spec: target.Spec(), Options: options}
}

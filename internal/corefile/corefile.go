// Package corefile reads the parts of a Corefile that loopguard acts on: its own
// directive and the forward lines. The plugin and the kubectl plugin share it.
package corefile

import (
	"fmt"
	"slices"

	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/internal/dnsname"
)

// Position is where something was written. Line is 0 for an environment variable.
type Position struct {
	File string
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s line %d", p.File, p.Line)
}

// InEnv reports whether it is an environment variable.
func (p Position) InEnv() bool { return slices.Contains(Variables, p.File) }

// PositionOf locates a token. Only imported tokens know their file; the rest are in mainFile.
func PositionOf(mainFile string, token caddyfile.Token) Position {
	if token.File != "" {
		return Position{token.File, token.Line}
	}
	return Position{mainFile, token.Line}
}

// Block is a server block, as far as loopguard is concerned.
type Block struct {
	Zones        []string // normalised, none under another
	Guard        *Guard   // nil if the block has neither loopguard nor loop
	Forwards     []Forward
	Kubernetes   Position // of that directive; zero if there is none
	ClusterZones []string // get no expired answers
	Warnings     []Error
}

// ParseBlock reads one block of the Corefile mainFile. getenv gives the server's environment. An error is an *Error.
func ParseBlock(mainFile string, source caddyfile.ServerBlock, getenv func(string) string) (Block, error) {
	block := Block{Zones: outermostZones(source.Keys)}
	if tokens := source.Tokens["kubernetes"]; tokens != nil {
		block.Kubernetes = PositionOf(mainFile, tokens[0])
	}
	var err error
	if block.Forwards, err = ParseForwards(mainFile, source.Tokens["forward"]); err != nil {
		return block, err
	}
	for _, name := range []string{"loop", "loopguard"} { // where there are both, loopguard counts
		if tokens := source.Tokens[name]; tokens != nil {
			if block.Guard, err = ParseGuard(mainFile, tokens); err != nil {
				return block, err
			}
		}
	}
	if block.Guard == nil {
		return block, nil
	}
	block.ClusterZones = clusterZones(mainFile, source)
	if err := block.adoptEnv(getenv); err != nil {
		return block, err
	}
	if api := block.Guard.APIFallback; len(api.Addresses) > 0 && !api.InEnv() && !block.WatchesAPI() {
		block.Warnings = append(block.Warnings, *newError(api.Position, "api_fallback is never used", "it needs "+needKubernetes.words+", in this block"))
	}
	if snapshot := block.Guard.Snapshot; snapshot.Dir != "" && !snapshot.InEnv() && !block.WatchesAPI() {
		block.Warnings = append(block.Warnings, *newError(snapshot.Position, "snapshot is never used", "it needs "+needKubernetes.words+", in this block"))
	}
	err = block.pairFallbacks()
	return block, err
}

// WatchesAPI reports whether loopguard attaches to a kubernetes plugin in the block.
func (b Block) WatchesAPI() bool {
	return b.Kubernetes != Position{} && b.Guard != nil && b.Guard.APISync
}

func (b Block) isRoot() bool { return slices.Contains(b.Zones, ".") }

func outermostZones(keys []string) []string {
	var all, outermost []string
	for _, key := range keys {
		all = append(all, plugin.Host(key).NormalizeExact()...)
	}
	for _, zone := range all {
		nested := slices.ContainsFunc(all, func(other string) bool { return other != zone && dnsname.Under(zone, other) })
		if !nested && !slices.Contains(outermost, zone) {
			outermost = append(outermost, zone)
		}
	}
	return outermost
}

// Scopes returns the zones for which queries can reach both the block and the forward.
func (b Block) Scopes(f Forward) []string {
	var scopes []string
	for _, zone := range b.Zones {
		switch {
		case f.Matches(zone):
			scopes = append(scopes, zone)
		case dnsname.Under(f.Zone, zone):
			scopes = append(scopes, f.Zone)
		}
	}
	return scopes
}

// CoversAll reports whether the forward is for the block's whole zone, rather than a private part of it.
func (b Block) CoversAll(f Forward) bool {
	return !slices.ContainsFunc(b.Zones, func(zone string) bool { return !dnsname.Under(zone, f.Zone) })
}

// ShadowedBy returns the earlier forward that takes every query meant for Forwards[index].
func (b Block) ShadowedBy(index int) (Forward, bool) {
	scopes := b.Scopes(b.Forwards[index])
	for _, earlier := range b.Forwards[:index] {
		if len(scopes) > 0 && !slices.ContainsFunc(scopes, func(scope string) bool { return !earlier.keepsAll(scope) }) {
			return earlier, true
		}
	}
	return Forward{}, false
}

// Package targets turns a block's forwards and fallbacks into addresses, and follows the files among them.
package targets

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/route"
)

const dnsPort = 53

// Lookup has forward resolve an upstream that only it can: a host name, or a pipe.
type Lookup func(corefile.Forward, corefile.Target) ([]corefile.Target, error)

// Set is the upstreams of one block. It is not safe for concurrent use.
type Set struct {
	block  corefile.Block
	pinned map[corefile.Target][]corefile.Target
	files  map[string]File
}

// Load reads the block's files. inherited has the files of the configuration that
// is being replaced, and is nil at the first start.
func Load(block corefile.Block, inherited map[string]File) (*Set, error) {
	s := &Set{block: block, pinned: map[corefile.Target][]corefile.Target{}, files: map[string]File{}}
	for _, directive := range block.Forwards {
		for _, target := range directive.To {
			if target.Kind != corefile.File || target.IsPipe() {
				continue
			}
			// A file that never could be opened is most likely a typing error, and stops stock CoreDNS. It is
			// not worth a failed start if a fallback can serve, but a reload loses nothing by failing.
			_, known := inherited[target.Path]
			err := s.open(target, inherited).Err
			failure, _ := errors.AsType[*fs.PathError](err)
			opened := failure == nil || failure.Op != "open"
			tolerated := opened || known || inherited == nil && len(directive.Fallbacks) > 0
			if !tolerated {
				return nil, &corefile.Error{Position: target.Position, Message: fmt.Sprintf("forward: %v", err), Fix: "correct the path, or create the file"}
			}
		}
		for _, fallback := range directive.Fallbacks {
			for _, target := range fallback.To {
				if target.Kind == corefile.File {
					s.open(target, inherited)
				}
			}
		}
	}
	return s, nil
}

func (s *Set) open(target corefile.Target, inherited map[string]File) File {
	file, known := s.files[target.Path]
	if !known {
		file = inherited[target.Path].after(read(target.Path))
	}
	file.Optional = target.OfHost && (file.Optional || !known)
	s.files[target.Path] = file
	return file
}

// Pin resolves the upstreams that are neither an address nor a file to follow, once and for all.
func (s *Set) Pin(lookup Lookup) error {
	for _, directive := range s.block.Forwards {
		for _, target := range directive.To {
			if _, done := s.pinned[target]; done || target.Kind != corefile.HostName && !target.IsPipe() {
				continue
			}
			var err error
			if s.pinned[target], err = lookup(directive, target); err != nil {
				return err
			}
		}
	}
	return nil
}

// Forwards returns the block's forwards with their present addresses.
func (s *Set) Forwards() []route.Forward {
	var forwards []route.Forward
	sameZone := map[string]int{}
	for i, directive := range s.block.Forwards {
		_, shadowed := s.block.ShadowedBy(i)
		forward := route.Forward{
			ID: fmt.Sprintf("%s#%d", directive.Zone, sameZone[directive.Zone]), Zone: directive.Zone,
			Scopes: s.block.Scopes(directive), Shadowed: shadowed, Private: !s.block.CoversAll(directive),
			Directive: directive, Upstreams: s.expand(directive.To), Options: route.OptionsOf(directive, s.block.Guard),
		}
		sameZone[directive.Zone]++
		for _, fallback := range directive.Fallbacks {
			forward.Fallbacks = append(forward.Fallbacks, corefile.Fallback{Zone: fallback.Zone, To: s.expand(fallback.To)})
		}
		forwards = append(forwards, forward)
	}
	return forwards
}

func (s *Set) expand(targets []corefile.Target) []corefile.Target {
	var addresses []corefile.Target
	add := func(target corefile.Target) {
		if !slices.ContainsFunc(addresses, func(t corefile.Target) bool { return t.Spec() == target.Spec() }) {
			addresses = append(addresses, target)
		}
	}
	for _, target := range targets {
		if target.Kind == corefile.Address {
			add(target)
		}
		for _, pinned := range s.pinned[target] {
			add(pinned)
		}
		for _, server := range s.files[target.Path].Servers {
			add(target.At(netip.AddrPortFrom(server.Addr, dnsPort), corefile.Position{File: target.Path, Line: server.Line}))
		}
	}
	return addresses
}

// Files returns the state of each file, by path. The caller must not change it.
func (s *Set) Files() map[string]File { return s.files }

// Update takes in a change that Watch found.
func (s *Set) Update(path string, file File) { s.files[path] = file }

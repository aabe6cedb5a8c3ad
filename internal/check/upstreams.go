package check

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/miekg/dns"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/resolvconf"
)

// SystemResolvConf is the file that Server.ResolvConf stands for.
const SystemResolvConf = "/etc/resolv.conf"

// upstreams are the addresses that some targets stand for.
type upstreams struct {
	known   []corefile.Target
	file    string // what findings call the file that they are from
	unknown bool   // there may be more: a host name, or a file that cannot be seen
}

func (r *routes) resolve(targets []corefile.Target) upstreams {
	var all upstreams
	for _, target := range targets {
		switch {
		case target.Kind == corefile.Address:
			all.known = append(all.known, target)
		case target.Kind == corefile.File && !target.OfHost: // this machine's own files say nothing about the server's
			listed, read := r.files[target.Path]
			if !read {
				listed = r.readServers(target)
				r.files[target.Path] = listed
			}
			all.known, all.unknown = append(all.known, listed.known...), all.unknown || listed.unknown
		default:
			all.unknown = true
		}
	}
	return all
}

func (r *routes) readServers(target corefile.Target) upstreams {
	source, skipped := r.open(target)
	if skipped != nil {
		if !r.server.Observed {
			r.fileFindings = append(r.fileFindings, *skipped)
		}
		return upstreams{unknown: true}
	}
	if !r.budget.spend(target.Position, cost{bytes: len(source.Data), steps: stepsPerFile}) {
		return upstreams{unknown: true}
	}
	var lineFaults []finding.Finding
	if isSystemResolvConf(target) {
		source, lineFaults = r.server.systemResolvConf()
	} else {
		lineFaults = skippedLines(source)
	}
	r.fileFindings = append(r.fileFindings, lineFaults...)
	listed := upstreams{file: source.Name}
	if len(source.Data) > resolvconf.MaxSize {
		return listed
	}
	file := resolvconf.Parse(source.Data)
	if !r.config.hasLoopguard {
		r.fileFindings = append(r.fileFindings, misreadByStock(source, file)...)
	}
	for _, server := range file.Servers {
		at := corefile.Position{File: source.Name, Line: server.Line + source.LineOffset}
		listed.known = append(listed.known, target.At(netip.AddrPortFrom(server.Addr, 53), at))
	}
	return listed
}

func isSystemResolvConf(target corefile.Target) bool {
	return filepath.Clean(target.Path) == SystemResolvConf
}

// systemResolvConf returns ResolvConf as the server gets it, and the faults of its lines.
func (s Server) systemResolvConf() (Source, []finding.Finding) {
	source := *s.ResolvConf
	var leftOut []resolvconf.Note
	if s.Place == advice.InKubernetes && len(source.Data) <= resolvconf.MaxSize {
		source.Data, leftOut = resolvconf.ForPod(source.Data)
	}
	return source, append(skippedLines(source), lineFindings(source, leftOut)...)
}

func (r *routes) open(target corefile.Target) (Source, *finding.Finding) {
	path := filepath.Clean(target.Path)
	if isSystemResolvConf(target) {
		if r.server.ResolvConf != nil {
			return *r.server.ResolvConf, nil
		}
		// This machine's own file says nothing about the server's, unless the user says so.
		skipped := report(finding.CheckSkipped, finding.Info, target.Position, "The upstreams in "+path+" were not checked, since that file differs from host to host.",
			"Add --resolv-conf FILE, with the file that the server gets (in Kubernetes, the kubelet's resolvConf).")
		return Source{}, &skipped
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(r.config.folder, path)
	}
	sources, err := r.config.files(path)
	switch {
	case len(sources) > 0:
		return sources[0], nil
	case r.server.ResolvConf != nil && filepath.Base(path) == "resolv.conf":
		return *r.server.ResolvConf, nil
	case err == nil || errors.Is(err, fs.ErrNotExist):
		err = errors.New("there is no such file here")
	}
	skipped := report(finding.CheckSkipped, finding.Warning, target.Position, fmt.Sprintf("The upstreams in %s were not checked: %v.", target.Path, err),
		"Run the check where that file is. CoreDNS does not start if a file in a forward line is missing.")
	return Source{}, &skipped
}

func skippedLines(source Source) []finding.Finding {
	if len(source.Data) > resolvconf.MaxSize {
		return []finding.Finding{report(finding.ResolvConfLine, finding.Error, corefile.Position{File: source.Name, Line: 1},
			"The file is larger than 1 MiB, so loopguard refuses it.", "Check that the path names a resolv.conf.")}
	}
	return lineFindings(source, resolvconf.Parse(source.Data).Notes)
}

func lineFindings(source Source, notes []resolvconf.Note) []finding.Finding {
	var findings []finding.Finding
	for _, note := range notes {
		at := corefile.Position{File: source.Name, Line: note.Line + source.LineOffset}
		findings = append(findings, report(finding.ResolvConfLine, finding.Warning, at, fmt.Sprintf("Line %d: %s.", at.Line, note.Message), sentence(note.Fix)))
	}
	return findings
}

// misreadByStock matters for a Corefile that stock CoreDNS could run too.
func misreadByStock(source Source, file resolvconf.File) []finding.Finding {
	stock, err := dns.ClientConfigFromReader(bytes.NewReader(source.Data))
	if err != nil {
		return nil
	}
	var findings []finding.Finding
	for _, server := range file.Servers {
		read := slices.ContainsFunc(stock.Servers, func(text string) bool {
			addr, _ := netip.ParseAddr(text)
			return addr.WithZone("").Unmap() == server.Addr
		})
		if !read && !slices.ContainsFunc(file.Notes, func(note resolvconf.Note) bool { return note.Line == server.Line }) {
			findings = append(findings, report(finding.ResolvConfLine, finding.Info, corefile.Position{File: source.Name, Line: server.Line + source.LineOffset},
				fmt.Sprintf("loopguard uses %s, but stock CoreDNS misreads this line, and fails if it has no other.", server.Addr),
				"Save the file with no byte order mark (BOM) and with LF line ends, and put a space before any comment."))
		}
	}
	return findings
}

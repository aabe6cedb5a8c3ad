package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/route"
	"github.com/loopguard/loopguard/plugin/internal/upstreams"
	"github.com/loopguard/loopguard/plugin/internal/verdict"
)

// NoUpstream returns a fault for each forward whose files name no nameserver.
func NoUpstream(block corefile.Block, plans []route.Plan) []Fault[string] {
	var faults []Fault[string]
	for i := range plans {
		if len(plans[i].Upstreams) > 0 {
			continue
		}
		var paths []string
		for _, target := range block.Forwards[i].To {
			paths = append(paths, target.Path)
		}
		for _, scope := range plans[i].Scopes {
			faults = append(faults, Fault[string]{
				Key: "no upstream " + plans[i].ID + " " + scope,
				Text: fmt.Sprintf("no upstream for zone %q: no nameserver in the file %s. %s Add a nameserver line (in Kubernetes, to the node's file "+
					"that the kubelet's resolvConf names, and recreate this pod).", scope, strings.Join(paths, " or "), serves(&plans[i], scope, verdict.AllTypes)),
				Ended: fmt.Sprintf("zone %q has an upstream again.", scope),
			})
		}
	}
	return faults
}

// UnreadableFiles returns a fault for each file that cannot be used as it is now.
func UnreadableFiles(files map[string]upstreams.File) []Fault[string] {
	var faults []Fault[string]
	for _, path := range slices.Sorted(maps.Keys(files)) {
		file := files[path]
		if file.Err == nil {
			continue
		}
		meanwhile := "It is skipped"
		if len(file.Servers) > 0 {
			meanwhile = "Its last good list (" + servers(file) + ") stays in use"
		}
		faults = append(faults, Fault[string]{
			Key:   "file " + path,
			Text:  fmt.Sprintf("cannot read nameservers: %v. %s until the file can be read.", file.Err, meanwhile),
			Ended: path + " can be read now.",
		})
	}
	return faults
}

// FileRead logs what is new in a file. before is the zero File at the first reading.
func FileRead(log Logger, path string, before, after upstreams.File, first bool) {
	for _, note := range after.Notes {
		if !slices.Contains(before.Notes, note) {
			log.Warning(fmt.Sprintf("%s line %d: %s. To fix it, %s.", path, note.Line, note.Message, note.Fix))
		}
	}
	if !first && servers(before) != servers(after) {
		log.Info(fmt.Sprintf("%s has changed: its nameservers are now %s.", path, servers(after)))
	}
}

func servers(file upstreams.File) string {
	if len(file.Servers) == 0 {
		return "none"
	}
	addresses := make([]string, len(file.Servers))
	for i, server := range file.Servers {
		addresses[i] = server.Addr.String()
	}
	return strings.Join(addresses, ", ")
}

// Suspected describes a loop that no probe has proved.
func Suspected(forward, zone string, through []corefile.Target) Fault[string] {
	origins := make([]string, len(through))
	for i, target := range through {
		origins[i] = fmt.Sprintf("%s (%s)", target.Spec(), target.Position)
	}
	return Fault[string]{
		Key: "suspected " + forward,
		Text: fmt.Sprintf("forwarding loop suspected for zone %q: queries sent to %s seem to come back and never get an answer, but no probe has come back. "+
			"Nothing is diverted without proof; returning queries get SERVFAIL. Check whether that upstream forwards to this server, "+
			"and whether a template, acl, rewrite or filter stops the probes.", zone, strings.Join(origins, ", ")),
		Ended: fmt.Sprintf("no unproved loop is suspected for zone %q any more.", zone),
	}
}

// LedgerFull says that further narrow loops are bounded but not diverted.
func LedgerFull() Fault[string] {
	return Fault[string]{
		Key: "ledger full",
		Text: fmt.Sprintf("%d loops for single suffixes or types are being tracked, which is the limit: further ones are cut short but not diverted. "+
			"Fix the upstream that sends them back.", verdict.MaxNarrow),
		Ended: "there is room again to track loops for single suffixes or types.",
	}
}

// NotApplied says that a new plan could not be put into effect.
func NotApplied(err error) Fault[string] {
	return Fault[string]{
		Key:   "not applied",
		Text:  fmt.Sprintf("cannot change upstreams, so the last ones stay in use even if they loop: %v. Restore what that forward needs; it is tried again every few seconds.", err),
		Ended: "the change of upstreams has been made.",
	}
}

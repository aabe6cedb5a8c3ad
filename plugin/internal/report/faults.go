package report

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/advice"
	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/logline"
	"github.com/loopguard/loopguard/plugin/internal/forwarding/targets"
	"github.com/loopguard/loopguard/plugin/internal/loops/verdict"
)

// newFault returns a fault that its code and fields identify.
func newFault(code logline.Code, text, ended string, fields ...string) fault[string] {
	return fault[string]{logline.New(code, "", fields...).String(), logline.New(code, text, fields...), logline.New(code, ended, fields...)}
}

// NoEffect is the line for something in the configuration that is not used.
func NoEffect(at corefile.Position, text string) logline.Line {
	return logline.New(logline.Configuration, fmt.Sprintf("%s: %s", at, text), PositionFields(at)...)
}

// OldForward is the line for a build whose forward plugin lacks what loopguard needs.
func OldForward(at corefile.Position) logline.Line {
	return logline.New(logline.CannotProbe, fmt.Sprintf("%s: this CoreDNS is too old for loopguard to probe, so the block's forwards serve unguarded. "+
		"Build with CoreDNS 1.14.5 or later.", at), PositionFields(at)...)
}

// noUpstream returns a fault for each forward whose files name no nameserver.
func (b *Block) noUpstream(state State) (faults []fault[string]) {
	plans := state.Plans
	for i := range plans {
		if len(plans[i].Upstreams) > 0 {
			continue
		}
		var files []string
		for _, target := range plans[i].Directive.To {
			files = append(files, target.Text)
		}
		for _, scope := range plans[i].Scopes {
			f := newFault(logline.NoUpstream, fmt.Sprintf("no upstream for zone %q: no nameserver in the file %s.", scope, strings.Join(files, " or ")),
				fmt.Sprintf("zone %q has an upstream again.", scope), "zone", scope, "file", strings.Join(files, ","))
			f.line = state.withServing(f.line, i, scope, verdict.AllTypes)
			f.line.Text += " " + advice.AddNameserver(b.around.Place)
			faults = append(faults, f)
		}
	}
	return faults
}

// unreadableFiles returns a fault for each file that cannot be used as it is now.
func unreadableFiles(files map[string]targets.File) (faults []fault[string]) {
	for _, path := range slices.Sorted(maps.Keys(files)) {
		file := files[path]
		if file.Err == nil || file.Optional && len(file.Servers) == 0 && errors.Is(file.Err, fs.ErrNotExist) {
			continue
		}
		meanwhile := "It is skipped"
		if len(file.Servers) > 0 {
			meanwhile = "Its last good list (" + servers(file, ", ") + ") stays in use"
		}
		faults = append(faults, newFault(logline.FileUnreadable, fmt.Sprintf("cannot read nameservers: %v. %s until the file can be read.", file.Err, meanwhile),
			path+" can be read now.", "file", path))
	}
	return faults
}

// logFileRead logs what is new in a file. before is the zero File at the first reading.
func logFileRead(log Logger, path string, before, after targets.File, first bool) {
	for _, note := range after.Notes {
		if at := (corefile.Position{File: path, Line: note.Line}); !slices.Contains(before.Notes, note) {
			log.Warning(logline.New(logline.FileLine, fmt.Sprintf("%s: %s. To fix it, %s.", at, note.Message, note.Fix), PositionFields(at)...).String())
		}
	}
	if !first && servers(before, ",") != servers(after, ",") {
		log.Info(logline.New(logline.FileChanged, fmt.Sprintf("%s has changed: its nameservers are now %s.", path, servers(after, ", ")),
			"file", path, "nameservers", servers(after, ",")).String())
	}
}

func servers(file targets.File, separator string) string {
	if len(file.Servers) == 0 {
		return "none"
	}
	addresses := make([]string, len(file.Servers))
	for i, server := range file.Servers {
		addresses[i] = server.Addr.String()
	}
	return strings.Join(addresses, separator)
}

func cannotProbe(errs map[corefile.Target]error) (faults []fault[string]) {
	for target, err := range errs {
		faults = append(faults, newFault(logline.CannotProbe, fmt.Sprintf("cannot probe %s (%s), and it could not serve: %v. "+
			"Restore any missing file that its forward's options name.", target.Spec(), target.Position, err),
			target.Spec()+" was removed or can be probed now.", append([]string{"to", target.Addr.String()}, PositionFields(target.Position)...)...))
	}
	slices.SortFunc(faults, func(a, b fault[string]) int { return strings.Compare(a.key, b.key) })
	return faults
}

func loopLimit() fault[string] {
	return newFault(logline.LoopLimit, fmt.Sprintf("%d loops for single suffixes or types are being tracked, which is the limit: queries in further loops are not moved to another server. "+
		"Fix the upstream that sends them back.", verdict.MaxNarrow), "there is room again to track loops for single suffixes or types.")
}

func notApplied(err error) fault[string] {
	return newFault(logline.NotApplied, fmt.Sprintf("cannot change upstreams, so the last ones stay in use even if they loop: %v. "+
		"Fix that error. The change is tried again every few seconds.", err), "the change of upstreams has been made.")
}

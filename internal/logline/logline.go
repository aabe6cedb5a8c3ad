// Package logline writes and reads the plugin's log lines: sentences for people, then
// code=… and key=value fields for programs. Codes and fields are an interface; the sentences are not.
package logline

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/loopguard/loopguard/internal/finding"
)

// Code says what a line is about. docs/log.md lists each with its fields.
type Code string

// The codes.
const (
	ForwardingLoop Code = "forwarding-loop"
	UpstreamDown   Code = "upstream-down"
	UpstreamLossy  Code = "upstream-lossy"
	NoUpstream     Code = "no-upstream"
	Overload       Code = "overload"
	LoopLimit      Code = "loop-limit"
	CannotProbe    Code = "cannot-probe"
	NotApplied     Code = "not-applied"
	FileUnreadable Code = "file-unreadable"
	FileLine       Code = "file-line"
	FileChanged    Code = "file-changed"
	APISync        Code = "api-sync"
	APIFallback    Code = "api-fallback"
	APISnapshot    Code = "api-snapshot"
	SelfTest       Code = "self-test"
	Events         Code = "events"
	Configuration  Code = "configuration"
	Panic          Code = "panic"
)

// The values of the field serving.
const (
	ServingUpstream = "upstream"
	ServingFallback = "fallback"
	ServingLooping  = "looping" // the upstreams that loop, because there is nothing else
	ServingNone     = "none"
	ServingUnused   = "unused" // an earlier forward takes every query
)

// Role returns the value of the field role, which is also the word for people.
func Role(isFallback bool) string {
	if isFallback {
		return "fallback"
	}
	return "upstream"
}

// The values of an overload's field reason.
const (
	OverloadSlots  = "max_concurrent"
	OverloadSocket = "socket"
)

// OwnWayOut is the value of the field cause where all of a forward's upstreams and fallbacks are silent.
const OwnWayOut = "own-way-out"

// SnapshotServing is the value of the field state while answers come from saved data.
const SnapshotServing = "serving"

// Ended is the value of the field state in the line that ends a fault.
const Ended = "ended"

// Line is one log line.
type Line struct {
	Text   string
	Code   Code
	Fields []string // keys and values in turn
}

// New returns a line. Fields with an empty value are left out when it is written.
func New(code Code, text string, fields ...string) Line { return Line{text, code, fields} }

// With returns the line with more fields.
func (l Line) With(fields ...string) Line {
	l.Fields = slices.Concat(l.Fields, fields)
	return l
}

// Get returns a field's value, which is empty if there is no such field.
func (l Line) Get(key string) string {
	for pair := range slices.Chunk(l.Fields, 2) {
		if pair[0] == key {
			return pair[1]
		}
	}
	return ""
}

const valuePattern = `[\w.,:/%@\[\]-]+`

var (
	plainValue = regexp.MustCompile(`^` + valuePattern + `$`)
	field      = regexp.MustCompile(` ([a-z_]+)=(` + valuePattern + `|"(?:[^"\\]|\\.)*")`)
	whole      = regexp.MustCompile(`^(.*?) code=([a-z-]+)((?:` + field.String() + `)*)$`)
)

// String keeps text from files and the cluster from ending the line or passing for a field.
func (l Line) String() string {
	words := []string{strings.ReplaceAll(finding.Clean(l.Text), " code=", ` code\x3d`), "code=" + string(l.Code)}
	for pair := range slices.Chunk(l.Fields, 2) {
		if key, value := pair[0], pair[1]; plainValue.MatchString(value) {
			words = append(words, key+"="+value)
		} else if value != "" {
			words = append(words, key+"="+strconv.Quote(value))
		}
	}
	return strings.Join(words, " ")
}

// Parse reads what String wrote.
func Parse(text string) (Line, bool) {
	parts := whole.FindStringSubmatch(text)
	if parts == nil {
		return Line{}, false
	}
	line := Line{Text: parts[1], Code: Code(parts[2])}
	for _, pair := range field.FindAllStringSubmatch(parts[3], -1) {
		if unquoted, err := strconv.Unquote(pair[2]); err == nil {
			pair[2] = unquoted
		}
		line.Fields = append(line.Fields, pair[1], pair[2])
	}
	return line, true
}

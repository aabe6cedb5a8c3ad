package check

import (
	"cmp"
	"fmt"
	"unicode"
	"unicode/utf8"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

// fault is something that keeps CoreDNS from serving a Corefile.
type fault corefile.Error

func newFault(at corefile.Position, message, fix string) *fault {
	return &fault{Position: at, Message: message, Fix: fix}
}

func (f *fault) withExample(line string) *fault {
	f.Example = line
	return f
}

func (f *fault) finding() finding.Finding {
	return report(finding.CorefileInvalid, finding.Error, f.Position,
		"CoreDNS cannot serve this Corefile as written: "+cmp.Or(f.Message, "this line has a wrong value")+".", f.fix())
}

func (f *fault) warning(code finding.Code) finding.Finding {
	return report(code, finding.Warning, f.Position, sentence(f.Message), f.fix())
}

func (f *fault) fix() string {
	fix := cmp.Or(f.Fix, "correct this line")
	if f.Example != "" {
		return capitalised(fix) + ", as in: " + f.Example // a full stop would become part of the example
	}
	return sentence(fix)
}

func report(code finding.Code, severity finding.Severity, at corefile.Position, message, fix string) finding.Finding {
	return finding.Finding{Code: code, Severity: severity, Object: Object(at), Message: message, Fix: []string{finding.Note("%s", fix)}}
}

// Object writes a position as editors and compilers do.
func Object(at corefile.Position) string {
	if at.Line == 0 {
		return at.File
	}
	return fmt.Sprintf("%s:%d", at.File, at.Line)
}

func sentence(text string) string { return capitalised(text) + "." }

func capitalised(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + text[size:]
}

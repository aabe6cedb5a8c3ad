package check

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

// fault is something that keeps CoreDNS from serving a Corefile.
type fault struct {
	corefile.Position
	message, cure string
}

func (f *fault) finding() finding.Finding {
	return report(finding.CorefileInvalid, finding.Error, f.Position, "CoreDNS cannot serve this Corefile as written: "+f.message+".", sentence(f.cure))
}

// splitCure takes the cure from an error of the shared parser, which words them "fault: cure".
func splitCure(err corefile.Error) *fault {
	message, _, _ := strings.Cut(err.Message, ", as in: ")
	if cut := strings.LastIndex(message, ": "); cut >= 0 {
		return &fault{err.Position, err.Message[:cut], err.Message[cut+2:]}
	}
	return &fault{err.Position, err.Message, "correct this line"}
}

func report(code finding.Code, severity finding.Severity, at corefile.Position, message, cure string) finding.Finding {
	return finding.Finding{Code: code, Severity: severity, Object: Object(at), Message: message, Fix: []string{finding.Note("%s", cure)}}
}

// Object writes a position as editors and compilers do.
func Object(at corefile.Position) string {
	if at.Line == 0 {
		return at.File
	}
	return fmt.Sprintf("%s:%d", at.File, at.Line)
}

func sentence(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if strings.Contains(text, "as in: ") {
		return string(unicode.ToUpper(first)) + text[size:] // a full stop would become part of the example
	}
	return string(unicode.ToUpper(first)) + text[size:] + "."
}

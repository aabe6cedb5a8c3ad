package check

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

const lineEndFix = "save the file with LF or CRLF line ends"

func isUTF16(data []byte) bool {
	return bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) ||
		len(data) > 3 && bytes.Count(data, []byte{0}) > len(data)/3
}

// falseLineEnd finds text after what an editor shows as a line end, outside a comment.
var falseLineEnd = regexp.MustCompile(`^[^#]*[^\s#][ \t]*([\r\x{85}\x{2028}\x{2029}])\s*\S`)

// encodingFault explains the ways of saving a file that CoreDNS misreads. It reads CRLF, a
// leading BOM and any Unicode space rightly.
func encodingFault(source Source) *fault {
	at := corefile.Position{File: source.Name, Line: source.LineOffset + 1}
	if isUTF16(source.Data) {
		return newFault(at, "the file is UTF-16 or binary, and CoreDNS reads only UTF-8", "save it as UTF-8")
	}
	text := strings.TrimSpace(string(source.Data))
	if strings.ContainsAny(text, "\r\u0085\u2028\u2029") && !strings.Contains(text, "\n") {
		return newFault(at, "the lines end in something other than LF, such as a carriage return (CR) alone, so CoreDNS reads them as one line", lineEndFix)
	}
	return nil
}

// joinedLines is only a warning, since the joined line may well be what was meant.
func joinedLines(source Source) []finding.Finding {
	at := corefile.Position{File: source.Name, Line: source.LineOffset}
	for line := range bytes.Lines(source.Data) {
		at.Line++
		if match := falseLineEnd.FindSubmatch(line); match != nil {
			return []finding.Finding{report(finding.CorefileInvalid, finding.Warning, at,
				fmt.Sprintf("An editor may show %q as a line end, but CoreDNS reads what follows as part of this line.", match[1]), sentence(lineEndFix))}
		}
	}
	return nil
}

// freeText are the directives whose arguments may hold any character.
var freeText = []string{"log", "template", "hosts", "chaos", "nsid", "errors"}

// invisibleFault finds a character that an editor hides and CoreDNS takes for part of a word.
func invisibleFault(w word, directive string) *fault {
	index := strings.IndexFunc(w.Text, func(r rune) bool { return !unicode.IsSpace(r) && unicode.In(r, unicode.Cf, unicode.Cc) })
	if index < 0 || slices.Contains(freeText, directive) {
		return nil
	}
	r, _ := utf8.DecodeRuneInString(w.Text[index:])
	name := fmt.Sprintf("the invisible character %U", r)
	if r == '\ufeff' {
		name = "a byte order mark (BOM) that is not at the start of the file"
	}
	return newFault(w.position(), fmt.Sprintf("%.60q holds %s, which CoreDNS takes for part of the word", w.Text, name), "delete that character, or type the line again")
}

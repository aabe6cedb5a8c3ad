package doctor

import (
	"regexp"
	"time"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/logline"
)

var (
	guardPrefix   = regexp.MustCompile(`^\[\w+\] plugin/loopguard: `)
	firstSentence = regexp.MustCompile(`^.*?[^.]\.( |$)`)
)

// guardLine is a line that loopguard has logged.
type guardLine struct {
	logline.Line
	time   time.Time
	prefix string
}

// quote leaves out the line's fix, since the finding has its own. No check may depend on the result.
func (l guardLine) quote() survey.Line {
	if first := firstSentence.FindString(l.Text); first != "" {
		l.Text = first
	}
	return survey.Line{Time: l.time, Text: l.prefix + l.Text}
}

// guardLines returns loopguard's lines with this code, oldest first.
func guardLines(log survey.Log, code logline.Code) (lines []guardLine) {
	for _, line := range log {
		prefix := guardPrefix.FindString(line.Text)
		if prefix == "" {
			continue
		}
		parsed, ok := logline.Parse(line.Text[len(prefix):])
		if !ok {
			parsed = parseFirstRelease(line.Text[len(prefix):])
		}
		if parsed.Code == code {
			lines = append(lines, guardLine{parsed, line.Time, prefix})
		}
	}
	return lines
}

func lastGuardLine(log survey.Log, code logline.Code) (guardLine, bool) {
	if lines := guardLines(log, code); len(lines) > 0 {
		return lines[len(lines)-1], true
	}
	return guardLine{}, false
}

package finding

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const hostile = "a\x1b[2J\x9b\u009b\u202e\r\nrm -rf x\x00"

func TestHostileTextStaysOnItsLine(t *testing.T) {
	report := Report{Title: hostile, Table: [][]string{{"A"}, {hostile}}, Findings: []Finding{{
		Code: ForwardLoop, Severity: Error, Object: hostile, Message: hostile, Evidence: []string{hostile}, Fix: []string{Note("%s", hostile), Command("echo", hostile)},
	}}}
	var text, document strings.Builder
	require.NoError(t, report.WriteText(&text, false))
	require.NoError(t, report.WriteJSON(&document))
	for _, out := range []string{text.String(), document.String()} {
		assert.False(t, strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%q", out)
		assert.NotContains(t, out, "\nrm")
	}
	assert.NotContains(t, strings.ReplaceAll(document.String(), `\\`, ""), `\nrm`, "nor once the JSON is decoded")
}

func TestTheShellReadsAQuotedWordBack(t *testing.T) {
	for _, word := range []string{"", "plain", "a b", "it's", "$(echo no)", "`echo no`", "a;b", "*", "~", "#", `back\slash`, `"`, "=x", "{a,b}", "é"} {
		out, err := exec.Command("sh", "-c", Command("printf", "[%s]", word)).Output()
		require.NoError(t, err)
		assert.Equal(t, "["+word+"]", string(out))
	}
}

func TestSortedPutsTheWorstFirstAndDropsRepeats(t *testing.T) {
	note, budget := Finding{Code: ForwardLoop, Severity: Info}, Finding{Code: NoDisruptionBudget, Severity: Warning}
	symptom, cause := Finding{Code: NoEndpoints, Severity: Error}, Finding{Code: RBACMissing, Severity: Error}
	assert.Equal(t, []Finding{cause, symptom, budget, note}, Sorted([]Finding{note, symptom, budget, cause, symptom}))
}

func TestSummaryAndColour(t *testing.T) {
	text := func(colour bool, findings ...Finding) string {
		var out strings.Builder
		require.NoError(t, Report{Findings: findings}.WriteText(&out, colour))
		return out.String()
	}
	assert.Equal(t, "No problems found.\n", text(true))
	assert.Contains(t, text(false, Finding{Code: CheckSkipped, Severity: Warning}), "Incomplete: 1 check skipped. No errors in the rest.")
	loop := Finding{Code: ForwardLoop, Severity: Error}
	assert.Contains(t, text(true, loop), "\x1b[")
	assert.NotContains(t, text(false, loop), "\x1b")
}

func TestNoFindingsAreAnEmptyJSONList(t *testing.T) {
	var out strings.Builder
	require.NoError(t, Report{}.WriteJSON(&out))
	assert.JSONEq(t, `{"findings": []}`, out.String())
}

func FuzzClean(f *testing.F) {
	f.Add(hostile)
	f.Fuzz(func(t *testing.T, text string) {
		clean := Clean(text)
		require.False(t, strings.ContainsFunc(clean, func(r rune) bool { return !unicode.IsPrint(r) }))
		require.Equal(t, clean, Clean(clean))
	})
}

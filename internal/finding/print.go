package finding

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Report is the result of a run.
type Report struct {
	Title    string
	Table    [][]string // the first row is the header
	Findings []Finding
	Scope    string // how far an all-clear goes
	ignored  int
}

// Without leaves out the findings with these codes. The text still says how many there were.
func (r Report) Without(codes []Code) Report {
	kept := slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return slices.Contains(codes, f.Code) })
	r.Findings, r.ignored = kept, r.ignored+len(r.Findings)-len(kept)
	return r
}

// Entry is a finding as it appears in JSON.
type Entry struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Object   string   `json:"object"`
	Message  string   `json:"message"` // its further lines are the evidence
	Fix      string   `json:"fix"`
}

// Document is the whole JSON output.
type Document struct {
	Findings []Entry `json:"findings"`
}

// WriteJSON prints the findings as a Document.
func (r Report) WriteJSON(w io.Writer) error {
	document := Document{Findings: []Entry{}}
	for _, f := range r.Findings {
		message := strings.Join(cleanAll(append([]string{f.Message}, f.Evidence...)), "\n")
		document.Findings = append(document.Findings, Entry{f.Code, f.Severity, Clean(f.Object), message, strings.Join(cleanAll(f.Fix), "\n")})
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
}

var colours = map[Severity]string{Error: "\x1b[1;31m", Warning: "\x1b[1;33m", Info: "\x1b[1;36m"}

// WriteText prints the report for a person.
func (r Report) WriteText(w io.Writer, colour bool) error {
	var out strings.Builder
	if r.Title != "" {
		fmt.Fprintf(&out, "%s\n\n", Clean(r.Title))
	}
	if len(r.Table) > 1 {
		table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		for _, row := range r.Table {
			fmt.Fprintln(table, strings.Join(cleanAll(row), "\t"))
		}
		table.Flush()
		out.WriteString("\n")
	}
	for _, f := range r.Findings {
		label := fmt.Sprintf("%s [%s]", f.Severity, f.Code)
		if colour {
			label = colours[f.Severity] + label + "\x1b[0m"
		}
		fmt.Fprintf(&out, "%s %s\n  %s\n", label, Clean(f.Object), Clean(f.Message))
		for _, line := range f.Evidence {
			fmt.Fprintf(&out, "  - %s\n", Clean(line))
		}
		out.WriteString("  Fix:\n")
		for _, line := range f.Fix {
			fmt.Fprintf(&out, "    %s\n", Clean(line))
		}
		out.WriteString("\n")
	}
	if r.Scope != "" && !HasError(r.Findings) {
		fmt.Fprintln(&out, Clean(r.Scope))
	}
	if r.ignored > 0 {
		fmt.Fprintf(&out, "--ignore hides %s.\n", Count(r.ignored, "finding"))
	}
	_, err := fmt.Fprintln(w, out.String()+r.summary())
	return err
}

func (r Report) summary() string {
	counts, skipped := map[Severity]int{}, 0
	for _, f := range r.Findings {
		if f.Code == CheckSkipped {
			skipped++
		} else {
			counts[f.Severity]++
		}
	}
	if len(r.Findings) == 0 {
		return "No problems found."
	}
	summary := "No errors"
	if counts[Error] > 0 {
		summary = Count(counts[Error], "error")
	}
	if counts[Warning] > 0 {
		summary += ", " + Count(counts[Warning], "warning")
	}
	if counts[Info] > 0 {
		summary += ", " + Count(counts[Info], "note")
	}
	if skipped > 0 {
		return fmt.Sprintf("Incomplete: %s skipped. %s in the rest.", Count(skipped, "check"), summary)
	}
	return summary + "."
}

func cleanAll(lines []string) []string {
	clean := make([]string, len(lines))
	for i, line := range lines {
		clean[i] = Clean(line)
	}
	return clean
}

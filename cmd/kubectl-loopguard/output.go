package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/loopguard/loopguard/internal/finding"
)

// choice is a flag that takes one of some words.
type choice[T ~string] struct {
	chosen  []T // the default first
	allowed []T
}

func addChoice[T ~string](cmd *cobra.Command, name, shorthand, usage string, allowed []T, preset ...T) *choice[T] {
	c := &choice[T]{preset, allowed}
	cmd.Flags().VarP(c, name, shorthand, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(c.words(), cobra.ShellCompDirectiveNoFileComp))
	return c
}

func (c *choice[T]) words() (words []string) {
	for _, word := range c.allowed {
		words = append(words, string(word))
	}
	return words
}

func (c *choice[T]) last() (word T) {
	if len(c.chosen) > 0 {
		word = c.chosen[len(c.chosen)-1]
	}
	return word
}

func (c *choice[T]) String() string { return string(c.last()) }
func (c *choice[T]) Type() string   { return "word" }

func (c *choice[T]) Set(value string) error {
	for word := range strings.SplitSeq(value, ",") {
		if !slices.Contains(c.allowed, T(word)) {
			words := c.words()
			return fmt.Errorf("use %s or %s", strings.Join(words[:len(words)-1], ", "), words[len(words)-1])
		}
		c.chosen = append(c.chosen, T(word))
	}
	return nil
}

// outputFlags are those of a command that reports findings.
type outputFlags struct {
	format *choice[string]
	failOn *choice[finding.Severity]
	ignore *choice[finding.Code]
}

func addOutputFlag(cmd *cobra.Command) outputFlags {
	return outputFlags{
		addChoice(cmd, "output", "o", "the `FORMAT`: text or json", []string{"text", "json"}, "text"),
		addChoice(cmd, "fail-on", "", "exit with 1 on a finding of this `SEVERITY` or a worse one: error, warning or info", finding.Severities, finding.Error),
		addChoice(cmd, "ignore", "", "leave out the findings with this `CODE`; may be repeated", finding.Codes),
	}
}

// print returns errFailing if the report has a finding that --fail-on covers.
func (o outputFlags) print(out io.Writer, report finding.Report) error {
	report = report.Without(o.ignore.chosen)
	var err error
	if o.format.last() == "json" {
		err = report.WriteJSON(out)
	} else {
		err = report.WriteText(out, isTerminal(out) && os.Getenv("NO_COLOR") == "")
	}
	if err == nil && finding.Reaches(report.Findings, o.failOn.last()) {
		return errFailing
	}
	return err
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// progressOn returns a function that shows one step at a time on a terminal. An empty step clears the line.
func progressOn(w io.Writer) func(step string) {
	if !isTerminal(w) {
		return func(string) {}
	}
	const width = 64 // spaces erase the last step, so that NO_COLOR leaves no escape sequence at all
	return func(step string) {
		if step != "" {
			step += "..."
		}
		fmt.Fprintf(w, "\r%-*s\r", width, step)
	}
}

package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/loopguard/loopguard/internal/finding"
)

// format is the value of --output.
type format string

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if value != "text" && value != "json" {
		return errors.New("use text or json")
	}
	*f = format(value)
	return nil
}

func addOutputFlag(cmd *cobra.Command) *format {
	output := format("text")
	cmd.Flags().VarP(&output, "output", "o", "text or json")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	return &output
}

// print returns errErrorFound if the report has an error.
func (f *format) print(out io.Writer, report finding.Report) error {
	var err error
	if *f == "json" {
		err = report.WriteJSON(out)
	} else {
		err = report.WriteText(out, isTerminal(out) && os.Getenv("NO_COLOR") == "")
	}
	if err == nil && finding.HasError(report.Findings) {
		return errErrorFound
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

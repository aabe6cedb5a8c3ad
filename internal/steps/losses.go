package steps

import (
	"slices"
	"strings"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
	"github.com/loopguard/loopguard/internal/values"
)

// listLosses names what was added through the chart, which stock's Corefile never got.
func (s *script) listLosses() {
	ours, stock := s.Chart.Corefile, s.Stock.Corefile
	if ours.Value == nil {
		s.note("The Corefile of %s could not be read (%v): compare it with stock's yourself.", s.Chart.Name, ours.Err)
		return
	}
	kept, home := settings(stock.Value), "its configuration"
	if stock.Value != nil {
		home = stock.Value.Name
	}
	lost := slices.DeleteFunc(settings(ours.Value), func(line string) bool { return slices.Contains(kept, line) })
	if len(lost) > 0 {
		s.note("STOP: %s would serve without these lines. First add those that you need to %s.", s.Stock.Name, home)
	}
	for _, line := range lost {
		s.note("  %s", finding.Excerpt(line))
	}
}

// settings returns the lines that decide answers and are not usual, each with its block's zones and its plugin.
func settings(file *survey.Corefile) (all []string) {
	if file == nil {
		return nil
	}
	for _, block := range file.Config.Blocks {
		for _, d := range block.Directives {
			if slices.Contains([]string{"errors", "health", "ready", "prometheus", "cache", "loop", "loopguard"}, d.Name) {
				continue
			}
			zones := "for " + strings.Join(block.Zones, " ") + ": "
			// The chart's hosts names an empty file.
			if line := strings.Join(append([]string{d.Name}, d.Args...), " "); !values.IsUsualLine(line) && line != "hosts /dev/null" {
				all = append(all, zones+line)
			}
			for _, option := range d.Options {
				if line := strings.Join(append([]string{option.Name}, option.Args...), " "); !values.IsUsualLine(line) {
					all = append(all, zones+d.Name+" { "+line+" }")
				}
			}
		}
	}
	return all
}

package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/steps"
)

func newStepsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "steps in|back",
		Short: "Print the commands that move DNS to the chart, or back to stock CoreDNS",
		Long: "Print the commands for this cluster as it is now. It changes nothing.\n\n" +
			"in:   makes room for the chart's pods. Once they are ready, it stops stock CoreDNS and its autoscaler,\n" +
			"      and keeps the Service from being deleted with them.\n" +
			"back: lists what stock's Corefile lacks, starts it again, and uninstalls the chart.",
		ValidArgs: []string{"in", "back"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
	}
	var cluster clusterFlags
	cluster.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		setup, err := readCluster(cmd, &cluster, survey.TakeSetup)
		if err != nil {
			return err
		}
		write := steps.In
		if args[0] == "back" {
			write = steps.Back
		}
		lines, err := write(setup)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(lines, "\n"))
		}
		return err
	}
	return cmd
}

package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/values"
)

func newValuesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "values",
		Short: "Print Helm values that fit the cluster as it is",
		Long: "Read the cluster's DNS Service, Corefile, budgets and size, and print values for loopguard's chart.\n" +
			"What they leave out is listed at their top, and on standard error. It changes nothing.",
		Example:           "  kubectl loopguard values >values.yaml",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var cluster clusterFlags
	cluster.add(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		setup, err := readCluster(cmd, &cluster, survey.TakeSetup)
		if err != nil {
			return err
		}
		document, err := values.For(setup)
		if err != nil {
			return err
		}
		if !isTerminal(cmd.OutOrStdout()) {
			for _, note := range document.NotCarried {
				fmt.Fprintln(cmd.ErrOrStderr(), "not carried over:", note)
			}
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), document)
		return err
	}
	return cmd
}

package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/loopguard/loopguard/internal/doctor"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/finding"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out why a live cluster's DNS is broken or at risk",
		Long: "Read the pods behind the cluster's DNS Service (specs, Corefile, logs, metrics, events and answers), and\n" +
			"print each fault with its evidence and a fix. It changes nothing and starts no pod.",
		Example: "  kubectl loopguard doctor\n" +
			"  kubectl loopguard doctor --daemonset node-local-dns -o json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var cluster clusterFlags
	output := addOutputFlag(cmd)
	cmd.Flags().StringSliceVar(&cluster.options.DaemonSets, "daemonset", nil, "also explain the DaemonSet `[NAMESPACE/]NAME`; may be repeated")
	cmd.Flags().IntVar(&cluster.options.MaxReplicas, "max-replicas", 10, "the most replicas to look into, those in trouble first")
	cluster.add(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cluster.options.MaxReplicas < 1 {
			return errors.New("--max-replicas must be above zero")
		}
		blind := false
		report, err := readCluster(cmd, &cluster, survey.Take, func(snapshot *survey.Snapshot) (finding.Report, error) {
			blind = snapshot.Service.Err != nil && snapshot.Pods.Err != nil
			return doctor.Diagnose(snapshot, kubectlFor(cmd)), nil
		})
		if err != nil {
			return err
		}
		if err := output.print(cmd.OutOrStdout(), report); err != nil {
			return err
		}
		if blind {
			return errors.New("neither the DNS Service nor its pods could be read, so nothing is known about DNS: see the skipped checks")
		}
		return nil
	}
	return cmd
}

// kubectlFor starts the commands in fixes, so that they go to the cluster that was examined. It repeats no credential.
func kubectlFor(cmd *cobra.Command) []string {
	words := []string{"kubectl"}
	for _, name := range []string{"kubeconfig", "context", "cluster", "user", "server"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			words = append(words, "--"+name+"="+flag.Value.String())
		}
	}
	return words
}

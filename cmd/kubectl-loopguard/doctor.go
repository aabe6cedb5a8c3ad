package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/loopguard/loopguard/internal/doctor"
	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/version"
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
	var options survey.Options
	output := addOutputFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&options.Service, "service", "", "the `NAME` of the DNS Service (default: kube-dns, or else the one that serves port 53)")
	flags.StringSliceVar(&options.DaemonSets, "daemonset", nil, "also explain the DaemonSet `[NAMESPACE/]NAME`; may be repeated")
	flags.IntVar(&options.MaxReplicas, "max-replicas", 10, "the most replicas to look into, those in trouble first")
	timeout := flags.Duration("timeout", 30*time.Second, "the limit for the whole run")
	kube := genericclioptions.NewConfigFlags(true)
	kube.CacheDir = nil // nothing is cached
	kube.AddFlags(flags)
	flags.Lookup("namespace").Usage = "The namespace of the DNS Service (default: kube-system)"
	flags.Lookup("request-timeout").Usage = "The limit for each request, such as 10s; 0 means 5s"
	addCompletions(cmd, kube)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if options.MaxReplicas < 1 || *timeout <= 0 {
			return errors.New("--max-replicas and --timeout must be above zero")
		}
		config, err := kube.ToRESTConfig()
		if err != nil {
			return fmt.Errorf("cannot use the kubeconfig: %w", err)
		}
		config.UserAgent = "kubectl-loopguard/" + version.String()
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), *timeout, fmt.Errorf("the run reached its --timeout of %s", *timeout))
		defer cancel()

		options.Namespace, options.Progress = *kube.Namespace, progressOn(cmd.ErrOrStderr())
		snapshot, err := survey.Take(ctx, config, options)
		if err != nil {
			options.Progress("")
			return err
		}
		report := doctor.Diagnose(snapshot, kubectlFor(cmd))
		options.Progress("")
		if err := output.print(cmd.OutOrStdout(), report); err != nil {
			return err
		}
		if snapshot.Service.Err != nil && snapshot.Pods.Err != nil {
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

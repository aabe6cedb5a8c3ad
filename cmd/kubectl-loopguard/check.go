package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/finding"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check COREFILE",
		Short: "Check a Corefile and a resolv.conf, with no cluster and no network",
		Long: "Check a Corefile with its imports, as loopguard's binary would read it. COREFILE may also be the YAML\n" +
			"or JSON of a ConfigMap, or - for standard input. {$VARIABLES} and LOOPGUARD_FALLBACK come from the environment.\n" +
			"A ConfigMap, or a Corefile whose kubernetes plugin has no endpoint or kubeconfig, is taken to run in a pod.",
		Example: "  kubectl loopguard check Corefile --resolv-conf /etc/resolv.conf\n" +
			"  kubectl -n kube-system get configmap coredns -o yaml | kubectl loopguard check -",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one Corefile or ConfigMap, or - for standard input")
			}
			return nil
		},
	}
	output := addOutputFlag(cmd)
	resolvConfPath := cmd.Flags().String("resolv-conf", "", "the `FILE` that the server gets as /etc/resolv.conf; for a pod, the kubelet's resolvConf")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "-" && *resolvConfPath == "-" {
			return errors.New("standard input can hold only one of the two files: name the other by its path")
		}
		input, err := readInput(cmd, args[0])
		if err != nil {
			return fmt.Errorf("cannot read the Corefile: %w", err)
		}
		var resolvConf *check.Source
		if cmd.Flags().Changed("resolv-conf") {
			source, err := readInput(cmd, *resolvConfPath)
			if err != nil {
				return fmt.Errorf("cannot read --resolv-conf: %w", err)
			}
			resolvConf = &source
		}
		findings, err := check.Run(input, resolvConf)
		if err != nil {
			return err
		}
		return output.print(cmd.OutOrStdout(), finding.Report{Findings: findings})
	}
	return cmd
}

func readInput(cmd *cobra.Command, path string) (check.Source, error) {
	if path == "-" {
		return check.Read("stdin", cmd.InOrStdin())
	}
	return check.ReadFile(path)
}

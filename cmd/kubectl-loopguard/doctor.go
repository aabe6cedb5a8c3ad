package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/miekg/dns"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/loopguard/loopguard/internal/doctor"
	"github.com/loopguard/loopguard/internal/doctor/survey"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out why a live cluster's DNS is broken or at risk",
		Long: "Read the pods behind the cluster's DNS Service (specs, Corefile, logs, metrics, events and answers), and\n" +
			"print each fault with its evidence and a fix. Without --probe, it changes nothing and starts no pod.",
		Example: "  kubectl loopguard doctor\n" +
			"  kubectl loopguard doctor --probe\n" +
			"  kubectl loopguard doctor --fail-on warning --ignore no-disruption-budget -o json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cluster := clusterFlags{options: survey.Options{Plan: doctor.Plan}}
	options, flags, output := &cluster.options, cmd.Flags(), addOutputFlag(cmd)
	var probe survey.ProbeOptions
	probing := flags.Bool("probe", false, "also ask as a client does, from a short-lived pod on each of a few nodes")
	flags.StringSliceVar(&probe.Nodes, "probe-node", nil, "probe from the node `NAME`, in place of a sample; may be repeated")
	flags.StringVar(&probe.Namespace, "probe-namespace", "default", "the `NAMESPACE` of the probe's pods")
	flags.StringVar(&options.OutsideName, "outside-name", "example.com", "test upstreams with random names below this `DOMAIN`")
	flags.StringSliceVar(&options.DaemonSets, "daemonset", nil, "also explain the DaemonSet `[NAMESPACE/]NAME`; may be repeated")
	flags.IntVar(&options.MaxReplicas, "max-replicas", 10, "the most replicas to look into, those in trouble first")
	cluster.add(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options.OutsideName = dns.CanonicalName(options.OutsideName)
		switch {
		case options.MaxReplicas < 1:
			return errors.New("--max-replicas must be above zero")
		case len(validation.IsDNS1123Subdomain(strings.TrimSuffix(options.OutsideName, "."))) > 0:
			return errors.New("--outside-name must be a domain name, such as example.com")
		case len(probe.Nodes) > survey.MaxProbeNodes:
			return fmt.Errorf("--probe-node takes at most %d nodes: probe the rest in another run", survey.MaxProbeNodes)
		case !*probing && (flags.Changed("probe-node") || flags.Changed("probe-namespace")):
			return errors.New("--probe-node and --probe-namespace need --probe")
		case *probing:
			options.Probe = &probe
		}
		return diagnose(cmd, &cluster, output)
	}
	return cmd
}

func diagnose(cmd *cobra.Command, cluster *clusterFlags, output outputFlags) error {
	// A signal ends the run early but in order, so that the probe deletes its pods.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	cmd.SetContext(ctx)
	snapshot, err := readCluster(cmd, cluster, survey.Take)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		return err
	}
	err = output.print(cmd.OutOrStdout(), doctor.Diagnose(snapshot, kubectlFor(cmd)))
	if snapshot.Service.Err != nil && snapshot.Pods.Err != nil {
		return errors.New("neither the DNS Service nor its pods could be read, so nothing is known about DNS: see the skipped checks")
	}
	return err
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

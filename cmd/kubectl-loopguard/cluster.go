package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"

	"github.com/loopguard/loopguard/internal/doctor/survey"
	"github.com/loopguard/loopguard/internal/version"
)

// clusterFlags are those of a command that reads a cluster.
type clusterFlags struct {
	options survey.Options
	timeout time.Duration
	kube    *genericclioptions.ConfigFlags
}

// add is called after the command's own flags have been added, since it completes them too.
func (c *clusterFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&c.options.Service, "service", "", "the `NAME` of the DNS Service (default: kube-dns, or else the one that serves port 53)")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Second, "the limit for the whole run")
	c.kube = genericclioptions.NewConfigFlags(true)
	c.kube.CacheDir = nil // nothing is cached
	c.kube.AddFlags(flags)
	flags.Lookup("namespace").Usage = "The namespace of the DNS Service (default: kube-system)"
	flags.Lookup("request-timeout").Usage = "The limit for each request, such as 10s; 0 means 5s"
	addCompletions(cmd, c.kube)
}

// readCluster runs a survey within the timeout.
func readCluster[T any](cmd *cobra.Command, c *clusterFlags, take func(context.Context, *rest.Config, survey.Options) (T, error)) (result T, err error) {
	if c.timeout <= 0 {
		return result, errors.New("--timeout must be above zero")
	}
	config, err := c.kube.ToRESTConfig()
	if err != nil {
		return result, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	config.UserAgent = "kubectl-loopguard/" + version.String()
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), c.timeout, fmt.Errorf("the run reached its --timeout of %s", c.timeout))
	defer cancel()

	c.options.Namespace, c.options.Progress = *c.kube.Namespace, progressOn(cmd.ErrOrStderr())
	defer c.options.Progress("")
	return take(ctx, config, c.options)
}

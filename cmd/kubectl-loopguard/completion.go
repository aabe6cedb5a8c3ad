package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/metadata"

	"github.com/loopguard/loopguard/internal/finding"
)

func addCompletions(cmd *cobra.Command, kube *genericclioptions.ConfigFlags) {
	complete := func(flag string, candidates func() []string) {
		_ = cmd.RegisterFlagCompletionFunc(flag, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			// The shell puts a candidate on the command line as it is.
			plain := slices.DeleteFunc(candidates(), func(name string) bool { return finding.Quote(name) != name })
			return plain, cobra.ShellCompDirectiveNoFileComp
		})
	}
	for _, flag := range []string{"context", "cluster", "user"} {
		complete(flag, func() []string {
			config, _ := kube.ToRawKubeConfigLoader().RawConfig()
			return map[string][]string{
				"context": slices.Sorted(maps.Keys(config.Contexts)),
				"cluster": slices.Sorted(maps.Keys(config.Clusters)),
				"user":    slices.Sorted(maps.Keys(config.AuthInfos)),
			}[flag]
		})
	}
	complete("namespace", func() []string { return objectNames(kube, "", "namespaces", "") })
	complete("probe-namespace", func() []string { return objectNames(kube, "", "namespaces", "") })
	complete("probe-node", func() []string { return objectNames(kube, "", "nodes", "") })
	complete("daemonset", func() []string { return objectNames(kube, "apps", "daemonsets", *kube.Namespace) })
	complete("service", func() []string {
		return objectNames(kube, "", "services", cmp.Or(*kube.Namespace, metav1.NamespaceSystem))
	})
}

// objectNames gives nothing on an error, since a completion has nowhere to show one.
func objectNames(kube *genericclioptions.ConfigFlags, group, resource, namespace string) []string {
	config, err := kube.ToRESTConfig()
	if err != nil {
		return nil
	}
	client, err := metadata.NewForConfig(config)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	list, err := client.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}).
		Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 500})
	if err != nil {
		return nil
	}
	var names []string
	for _, item := range list.Items {
		if item.Namespace != namespace {
			item.Name = item.Namespace + "/" + item.Name
		}
		names = append(names, item.Name)
	}
	return names
}

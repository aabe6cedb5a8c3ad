package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"regexp"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"
)

// release is the DNS Service, and the chart's Deployment in the same namespace.
type release struct{ namespace, service, deployment string }

// endpoint is one DNS port of a ready pod, as the Service reaches it.
type endpoint struct{ pod, network, address string }

func (r release) endpoints(ctx context.Context) (ours, others []endpoint, err error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return nil, nil, err
	}
	client, err := discoveryclient.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	list, err := client.EndpointSlices(r.namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + r.service})
	if err != nil {
		return nil, nil, err
	}
	ours, others = r.split(list.Items)
	return ours, others, nil
}

func (r release) split(all []discoveryv1.EndpointSlice) (ours, others []endpoint) {
	ownPod := regexp.MustCompile(`^` + regexp.QuoteMeta(r.deployment) + `-[a-z0-9]+-[a-z0-9]+$`) // also those of the DaemonSet DEPLOYMENT-local
	for _, slice := range all {
		udpPorts := map[int32]bool{} // a TCP port with no UDP one beside it is for metrics
		for _, port := range slice.Ports {
			udpPorts[*port.Port] = udpPorts[*port.Port] || *port.Protocol == corev1.ProtocolUDP
		}
		for _, pod := range slice.Endpoints {
			for _, port := range slice.Ports {
				if pod.Conditions.Ready != nil && !*pod.Conditions.Ready || !udpPorts[*port.Port] {
					continue
				}
				e := endpoint{network: "tcp", address: net.JoinHostPort(pod.Addresses[0], strconv.Itoa(int(*port.Port)))}
				if *port.Protocol == corev1.ProtocolUDP {
					e.network = "udp"
				}
				if pod.TargetRef != nil && ownPod.MatchString(pod.TargetRef.Name) {
					e.pod = pod.TargetRef.Name
					ours = append(ours, e)
				} else {
					others = append(others, e)
				}
			}
		}
	}
	return ours, others
}

// mayUninstall refuses to take DNS down. The Service goes too if the release owns it.
func (r release) mayUninstall(ctx context.Context, ownsService bool) error {
	const anyway = "To uninstall anyway, add --no-hooks. " +
		"To keep the release, which Helm now lists as uninstalling, run helm rollback with the last revision in helm history"
	switch ours, others, err := r.endpoints(ctx); {
	case err != nil:
		return fmt.Errorf("cannot tell whether other pods serve DNS: %w. %s", err, anyway)
	case ownsService && len(ours)+len(others) > 0:
		return fmt.Errorf("the Service %s/%s belongs to this release, and its clients would have no DNS. %s", r.namespace, r.service, anyway)
	case len(ours) > 0 && len(others) == 0:
		return fmt.Errorf("these are the last ready pods behind the Service %s/%s, so the cluster would have no DNS. "+
			"First scale stock CoreDNS up, and wait until it is ready: kubectl loopguard steps back prints the commands. %s", r.namespace, r.service, anyway)
	}
	log.Print("uninstalling this release does not take DNS down")
	return nil
}

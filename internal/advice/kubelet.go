package advice

// KubeadmRewritesKubelet goes with any change to the kubelet's own file.
const KubeadmRewritesKubelet = "kubeadm upgrade rewrites the kubelet's file, and this setting is lost. " +
	"To keep it, set resolvConf in the ConfigMap kube-system/kubelet-config too, if every node has that file; else repeat this after each upgrade."

// RealResolvConf is where a node with this cause lists its real nameservers. It is empty if the node keeps no such file.
func (c LoopCause) RealResolvConf() string {
	return map[LoopCause]string{SystemdResolved: SystemdResolvConf, LocalDnsmasq: NetworkManagerResolvConf}[c]
}

// InPod says why a nameserver that may work for the node loops in a pod.
func (c LoopCause) InPod() string {
	switch c {
	case SystemdResolved:
		return "That address is systemd-resolved's stub, which a pod cannot reach."
	case LocalDnsmasq:
		return "That address is a local dnsmasq, usually NetworkManager's, which a pod cannot reach."
	case DockerResolver:
		return "That address is Docker's embedded resolver, which exists only in the node's own container."
	case Loopback:
		return "In a pod, a loopback address is the pod itself."
	}
	return "Cluster DNS must not be among its own nameservers."
}

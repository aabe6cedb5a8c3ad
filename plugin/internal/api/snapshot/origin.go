package snapshot

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/loopguard/loopguard/internal/corefile"
)

// Origin is where a kubernetes plugin's data comes from. Data from another origin would give wrong answers.
type Origin struct {
	server  string
	ca      rest.TLSClientConfig
	options []string // the plugin's lines, sorted
}

// connecting are the options that only name the cluster, and may hold a secret.
var connecting = []string{"endpoint", "tls", "kubeconfig"}

// selecting are the options that change which data is kept. The others only change how it is served.
var selecting = []string{"labels", "namespace_labels", "noendpoints", "endpoint_pod_names", "zonal", "multicluster"}

// NewOrigin takes the plugin's client config and its directive.
func NewOrigin(config *rest.Config, directive corefile.Directive) Origin {
	o := Origin{server: config.Host, ca: rest.TLSClientConfig{CAFile: config.CAFile, CAData: config.CAData}}
	for _, option := range directive.Options {
		if !slices.Contains(connecting, option.Name) {
			o.options = append(o.options, strings.Join(append([]string{option.Name}, option.Args...), " "))
		}
	}
	slices.Sort(o.options)
	return o
}

// cluster identifies it by the API's address and CA, since most clusters have the same address. It follows a change of the CA's file.
func (o Origin) cluster() string {
	ca := o.ca.CAData
	if len(ca) == 0 {
		ca, _ = os.ReadFile(o.ca.CAFile) // with none, the address must do
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s\n%s", o.server, ca)))
}

// lines returns the options that have one of these names.
func (o Origin) lines(names ...string) []string {
	return slices.DeleteFunc(slices.Clone(o.options), func(line string) bool {
		name, _, _ := strings.Cut(line, " ")
		return !slices.Contains(names, name)
	})
}

// SameData reports whether both plugins keep the same data, so that a reload may hand it over.
func (o Origin) SameData(other Origin) bool {
	return o.cluster() == other.cluster() && slices.Equal(o.lines(selecting...), other.lines(selecting...))
}

// VerifiesPods reports whether the plugin has `pods verified`.
func (o Origin) VerifiesPods() bool { return slices.Contains(o.options, "pods verified") }

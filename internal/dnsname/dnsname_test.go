package dnsname

import (
	"math/rand/v2"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

func TestAgreesWithMiekgDNS(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	labels := []string{"a", "A", "ba", `b\.a`, `b\\`, "org"}
	name := func() (name string) {
		for range random.IntN(4) {
			name += labels[random.IntN(len(labels))] + "."
		}
		return dns.Fqdn(name)
	}
	for range 20000 {
		a, b := name(), name()
		require.Equal(t, dns.IsSubDomain(b, a), Under(a, b), "%s under %s", a, b)
	}
}

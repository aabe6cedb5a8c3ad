package kubetap

import (
	"testing"

	"github.com/coredns/coredns/plugin/kubernetes"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

func stockPlugin(t *testing.T) *kubernetes.Kubernetes {
	k := kubernetes.New([]string{"cluster.local."})
	k.APIServerList = []string{"http://user:secret@127.0.0.1:1/path?token=secret"}
	_, _, err := k.InitKubeCache(t.Context())
	require.NoError(t, err)
	return k
}

func TestAddressHoldsNoSecret(t *testing.T) {
	tap, err := Attach(t.Context(), stockPlugin(t), func(*rest.Config) {})
	require.NoError(t, err)
	require.Equal(t, "http://127.0.0.1:1", tap.Address)
}

func TestFailureLeavesTheStockClient(t *testing.T) {
	k := stockPlugin(t)
	stock := k.APIConn
	k.APIServerList, k.APICertAuth = []string{"https://127.0.0.1:1"}, "/no/such/ca"
	_, err := Attach(t.Context(), k, func(*rest.Config) {})
	require.Error(t, err)
	require.Same(t, stock, k.APIConn)
	require.Nil(t, k.ClientConfig)
}

package check

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const configMaps = `kind: Deployment
spec: {replicas: 2}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns}
data:
  Corefile: |

    . {
        import guard.conf
        forward . 127.0.0.1
    }
    import /etc/coredns/custom/*.server
  guard.conf: loopguard
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns-custom}
data:
  corp.server: |
    corp {
        forward . 192.0.2.1
    }
`

func TestManifestLinesAndImports(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(configMaps)
	require.NoError(t, err)
	for _, text := range []string{configMaps, "\ufeff" + configMaps, strings.ReplaceAll(configMaps, "\n", "\r\n"), utf16} {
		assert.Equal(t, []string{"error forward-loop dns.yaml:12", "warning forward-unguarded dns.yaml:23"}, brief(run(t, source("dns.yaml", text), plainResolv)))
	}
}

func TestJSONListOfConfigMaps(t *testing.T) {
	text := "{\n\t" + `"kind": "List", "items": [{"kind": "ConfigMap", "metadata": {"name": "coredns"}, "data": {"Corefile": ". {\nforward . \/etc\/resolv.conf # \ud83d\ude00\n}"}}]}`
	findings := run(t, source("dns.json", text), plainResolv)
	require.Len(t, findings, 1)
	assert.Equal(t, "dns.json[coredns/Corefile]:2", findings[0].Object)
}

func TestManifestsThatCannotBeChecked(t *testing.T) {
	_, err := Run(source("pod.yaml", "apiVersion: v1\nkind: Pod\n"), nil)
	assert.ErrorContains(t, err, "pod.yaml has no ConfigMap with the key Corefile")
	_, err = Run(source("cut.yaml", "kind: ConfigMap\ndata:\n\tCorefile: x\n"), nil)
	assert.ErrorContains(t, err, "line 3")
}

func FuzzManifest(f *testing.F) {
	f.Add(configMaps)
	f.Add(`{"kind": "ConfigMap", "data": {"Corefile": "."}}`)
	f.Fuzz(func(t *testing.T, text string) {
		corefiles, err := unpack(source("input", text), &budget{})
		require.NotEqual(t, err == nil, len(corefiles) == 0)
	})
}

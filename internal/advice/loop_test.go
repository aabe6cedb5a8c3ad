package advice

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCureNamesTheCause(t *testing.T) {
	around := Surroundings{Own: []netip.Addr{netip.MustParseAddr("10.244.1.5")}, APIService: netip.MustParseAddr("10.233.0.1")}
	for upstream, want := range map[string]string{
		"127.0.0.53": "systemd-resolved", "127.0.1.1": "local dnsmasq", "127.0.0.11": "Docker", "::1": "own address", "0.0.0.0": "own address",
		"10.244.1.5": "own address", "10.233.0.3": "cluster DNS", "10.96.0.10": "cluster DNS", "192.168.1.1": "router",
	} {
		require.Contains(t, CauseOf(netip.MustParseAddr(upstream), around).Cure(), want, upstream)
	}
	require.Equal(t, MiddleBox, CauseOf(netip.MustParseAddr("10.233.0.3"), Surroundings{}))
}

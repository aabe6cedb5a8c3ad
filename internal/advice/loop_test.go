package advice

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func port53(addr string) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr(addr), 53) }

func TestFixNamesTheCause(t *testing.T) {
	pod := Surroundings{Own: []netip.Addr{netip.MustParseAddr("10.244.1.5")}, Listeners: []netip.AddrPort{port53("::")}, APIService: netip.MustParseAddr("10.233.0.1")}
	for upstream, want := range map[string]string{
		"127.0.0.53": "kubelet's resolvConf to /run/systemd", "127.0.1.1": "local dnsmasq", "127.0.0.11": "Docker", "::1": "own address", "0.0.0.0": "own address",
		"127.9.9.9": "own address", "10.244.1.5": "own address", "10.233.0.3": "cluster DNS", "10.96.0.10": "cluster DNS", "192.168.1.1": "redirects port 53",
	} {
		cause := CauseOf(port53(upstream), "/etc/resolv.conf", pod)
		require.Contains(t, cause.Fix(InKubernetes), want, upstream)
		require.NotRegexp(t, `kubelet|\bpod\b|\bnode\b`, cause.Fix(Elsewhere), upstream)
	}
	require.Equal(t, MiddleBox, CauseOf(port53("10.233.0.3"), "", Surroundings{}))
}

func TestResolvedsOtherFileIsNoFixWhereItLoopsToo(t *testing.T) {
	beside := Surroundings{Own: []netip.Addr{netip.MustParseAddr("10.0.0.5")}, Listeners: []netip.AddrPort{port53("10.0.0.5")}}
	require.Equal(t, ResolvedSetting, CauseOf(port53("127.0.0.53"), "/etc/resolv.conf", beside))
	require.Equal(t, ResolvedSetting, CauseOf(port53("10.0.0.5"), SystemdResolvConf, beside))
	require.Equal(t, MiddleBox, CauseOf(port53("127.0.1.1"), "/etc/resolv.conf", beside), "a real dnsmasq sends it back")
	require.NotContains(t, ResolvedSetting.Fix(InKubernetes), SystemdResolvConf)
}

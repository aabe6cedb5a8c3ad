// Package host is all that leans on the insides of CoreDNS and caddy: on what they do,
// beyond what they promise. Each assumption names the test that pins it.
// The tap on the kubernetes plugin's client is apart, in package kubetap.
package host

const (
	serverType = "dns"
	pluginName = "loopguard"
)

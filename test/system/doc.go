// Package system tests the built binary with root and real middle boxes: network namespaces,
// dnsmasq, unbound, DNAT and kube-apiserver. The tests have the build tag "system", and are for Linux.
package system

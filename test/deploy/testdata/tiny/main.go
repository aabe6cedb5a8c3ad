// Command tiny stands in for CoreDNS where a test needs another architecture: it depends on the
// CoreDNS module, but compiles in seconds.
package main

import "github.com/coredns/coredns/plugin/pkg/transport"

func main() { println(transport.DNS) }

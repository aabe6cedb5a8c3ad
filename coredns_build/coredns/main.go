// Command coredns is CoreDNS with every stock plugin, and with loopguard in place of loop.
package main

import (
	"log"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/coremain"
	_ "golang.org/x/crypto/x509roots/fallback" // CA roots for an image that has none of its own

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/version"
)

func main() {
	if err := dnsserver.SetDirectives(corefile.Directives); err != nil {
		log.Fatal(err)
	}
	caddy.AppVersion += " loopguard-" + version.String()
	coremain.Run()
}

package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/miekg/dns"
)

func awaitAnswer(ctx context.Context, ip, name string) error {
	server := net.JoinHostPort(ip, "53")
	for {
		_, err := ask(ctx, endpoint{network: "udp", address: server}, question{name: dns.Fqdn(name), mustExist: true})
		if err == nil {
			log.Printf("the resolver at %s resolves %s", server, name)
			return nil
		}
		select {
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("the resolver at %s does not resolve %s: %w. Read the log of the node resolver on this node, "+
				"and check the chart's clusterDomain", server, name, err)
		}
	}
}

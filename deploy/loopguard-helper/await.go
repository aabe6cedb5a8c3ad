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
		err := lookUp(server, name)
		if err == nil {
			log.Printf("the resolver at %s knows %s", server, name)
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

// lookUp takes NOERROR as proof: on an IPv6 cluster the name exists, but has no A record.
func lookUp(server, name string) error {
	reply, err := dns.Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA), server)
	if err == nil && reply.Rcode != dns.RcodeSuccess {
		return fmt.Errorf("it answers %s", dns.RcodeToString[reply.Rcode])
	}
	return err
}

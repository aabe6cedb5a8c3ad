// Command loopguard-helper does the chart's small jobs, so that the chart needs only one image.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/miekg/dns"
)

const usage = `usage:
  loopguard-helper rebalance NAMESPACE SELECTOR    evict one replica that shares a node, if another node would take it
  loopguard-helper other-nameservers FROM TO IP    copy a resolv.conf, without the nameserver IP
  loopguard-helper await-answer IP NAME            wait until the resolver at IP resolves NAME
  loopguard-helper verify NAMESPACE SERVICE DEPLOYMENT DOMAIN [OUTSIDE_NAME]
                                                   ask each replica for a cluster name and an outside name
  loopguard-helper others-serve NAMESPACE SERVICE DEPLOYMENT    fail if only DEPLOYMENT's pods are ready behind SERVICE
  loopguard-helper none-serve NAMESPACE SERVICE DEPLOYMENT      fail if any pod is ready behind SERVICE`

const timeLimit = 90 * time.Second

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	switch {
	case len(args) == 3 && args[0] == "rebalance":
		return rebalance(ctx, args[1], args[2])
	case len(args) == 4 && args[0] == "other-nameservers":
		return writeOtherNameservers(args[1], args[2], args[3])
	case len(args) == 3 && args[0] == "await-answer":
		return awaitAnswer(ctx, args[1], args[2])
	case (len(args) == 5 || len(args) == 6) && args[0] == "verify":
		own, err := dns.ClientConfigFromFile("/etc/resolv.conf")
		if err != nil {
			return err
		}
		return release{args[1], args[2], args[3]}.verify(ctx, questionsFor(args[4], own.Search, args[5:]))
	case len(args) == 4 && (args[0] == "others-serve" || args[0] == "none-serve"):
		return release{args[1], args[2], args[3]}.mayUninstall(ctx, args[0] == "none-serve")
	}
	return errors.New(usage)
}

//go:build cluster && linux

package cluster

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

const (
	clusterName = "kubernetes.default.svc.cluster.local."
	outsideName = "www.example.test."
	// queryTimeout is glibc's, so a query counts as lost just when a real client would lose it.
	queryTimeout = 5 * time.Second
)

// apiName is clusterName in the domain that the test has given the cluster.
func (c *testCluster) apiName() string { return "kubernetes.default.svc." + c.domain + "." }

// uncachedName returns an outside name that no one has asked for.
func uncachedName() string { return fmt.Sprintf("q%d.example.test.", time.Now().UnixNano()) }

var queriesSent atomic.Int64

// nextSourcePort avoids reuse. A reused port follows its old flow to a pod that has stopped, unless
// kube-proxy flushed that flow in time, which a starved machine cannot promise. See the -busy flag.
func nextSourcePort() int { return 11000 + int(queriesSent.Add(1)%20000) }

// inNetworkOf runs open in a host's network namespace, where the sockets that it makes stay. A host may also be the path of one.
func (c *testCluster) inNetworkOf(host string, open func() error) error {
	if !filepath.IsAbs(host) {
		host = "/run/netns/" + c.prefix + "-" + host
	}
	namespace, err := os.Open(host)
	if err != nil {
		return err
	}
	defer namespace.Close()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with this goroutine
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			err = open()
		}
		done <- err
	}()
	return <-done
}

// dial connects from a host.
func (c *testCluster) dial(host, network, address string) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: queryTimeout}
	if network == "udp" && !*busy {
		dialer.LocalAddr = &net.UDPAddr{Port: nextSourcePort()}
	}
	err = c.inNetworkOf(host, func() (err error) {
		conn, err = dialer.Dial(network, address)
		return err
	})
	return conn, err
}

// ask sends one query over UDP from a new socket on a host, with no retry.
func (c *testCluster) ask(host, server, name string, qtype uint16) (*dns.Msg, error) {
	conn, err := c.dial(host, "udp", net.JoinHostPort(server, "53"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := dns.Client{Timeout: queryTimeout}
	reply, _, err := client.ExchangeWithConn(new(dns.Msg).SetQuestion(name, qtype), &dns.Conn{Conn: conn})
	return reply, err
}

// resolves returns an error unless the server answers name with the address want.
func (c *testCluster) resolves(host, server, name, want string) error {
	reply, err := c.ask(host, server, name, dns.TypeA)
	if err != nil {
		return fmt.Errorf("%s from %s: %w", name, host, err)
	}
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok && a.A.String() == want {
			return nil
		}
	}
	return fmt.Errorf("%s from %s: got %s %v, want %s", name, host, dns.RcodeToString[reply.Rcode], reply.Answer, want)
}

// awaitDNS waits until cluster DNS resolves a cluster name and an outside name from every node.
func (c *testCluster) awaitDNS(t testing.TB) {
	t.Helper()
	eventually(t, func(t *assert.CollectT) {
		for _, node := range nodes {
			assert.NoError(t, c.resolves(node, clusterDNS, c.apiName(), apiServiceIP))
			assert.NoError(t, c.resolves(node, clusterDNS, outsideName, outsideIP))
		}
	})
}

// Command demo runs Corefile.example and shows what loopguard does about its loop.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/miekg/dns"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: demo BINARY COREFILE")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal("demo: ", err)
	}
}

func run(binary, example string) error {
	text, err := os.ReadFile(example)
	if err != nil {
		return err
	}
	dnsPort, metricsPort := freePort("1053"), freePort("9153")
	ports := strings.NewReplacer(":1053", ":"+dnsPort, ":1054", ":"+freePort("1054"), ":9153", ":"+metricsPort)
	dir, err := os.MkdirTemp("", "loopguard-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.WriteFile(filepath.Join(dir, filepath.Base(example)), []byte(ports.Replace(string(text))), 0o600); err != nil {
		return err
	}
	if binary, err = filepath.Abs(binary); err != nil {
		return err
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	server := exec.CommandContext(ctx, binary, "-conf", filepath.Base(example))
	server.Dir, server.Stderr = dir, os.Stderr
	output, err := server.StdoutPipe()
	if err != nil {
		return err
	}
	fmt.Printf("1. CoreDNS starts on %s, whose upstream is the server itself. Stock CoreDNS would exit.\n\n", example)
	if err := server.Start(); err != nil {
		return err
	}
	defer func() {
		cancel()
		_ = server.Wait()
	}()
	if err := showLog(output); err != nil {
		return err
	}
	fmt.Print("\n2. A query for example.org is answered all the same, by the fallback.\n\n")
	if err := showAnswer("127.0.0.1:" + dnsPort); err != nil {
		return err
	}
	url := "http://127.0.0.1:" + metricsPort + "/metrics"
	fmt.Printf("\n3. The metrics at %s name the upstream.\n\n", url)
	return showMetrics(url)
}

// freePort returns the example's port, or another if something has that one.
func freePort(preferred string) string {
	for _, port := range []string{preferred, "0", "0", "0"} {
		tcp, err := net.Listen("tcp", "127.0.0.1:"+port)
		if err != nil {
			continue
		}
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		tcp.Close()
		if err == nil {
			udp.Close()
			_, port, _ = net.SplitHostPort(tcp.Addr().String())
			return port
		}
	}
	return preferred
}

func showLog(output io.Reader) error {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if strings.Contains(lines.Text(), "plugin/loopguard: forwarding loop") {
			fmt.Println("  ", lines.Text())
			return nil
		}
	}
	return errors.New("the server ended without reporting the loop")
}

func showAnswer(addr string) error {
	response, err := dns.Exchange(new(dns.Msg).SetQuestion("example.org.", dns.TypeA), addr)
	if err != nil {
		return err
	}
	if len(response.Answer) == 0 {
		return fmt.Errorf("no answer: %s", dns.RcodeToString[response.Rcode])
	}
	fmt.Println("  ", response.Answer[0])
	return nil
}

func showMetrics(url string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		if line := lines.Text(); strings.HasPrefix(line, "coredns_loopguard_") && !strings.HasSuffix(line, " 0") {
			fmt.Println("  ", line)
		}
	}
	return lines.Err()
}

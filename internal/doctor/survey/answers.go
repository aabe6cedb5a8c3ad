package survey

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/coredns/coredns/plugin"
	"github.com/coredns/coredns/plugin/pkg/dnsutil"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/loopguard/loopguard/internal/check"
	"github.com/loopguard/loopguard/internal/dnsname"
)

const (
	sampleSize   = 20
	sampleNewest = 12 // a stale replica lacks the newest Services first
	// A Service this young may still be on its way to a healthy replica.
	youngService = 10 * time.Second
	catchUp      = 1500 * time.Millisecond
)

// Answer is what a replica said about one Service.
type Answer struct {
	Service *corev1.Service
	Name    string
	Want    netip.Addr
	Rcode   int
	Got     []netip.Addr
}

// Right reports whether the answer is the Service's address.
func (a Answer) Right() bool { return slices.Contains(a.Got, a.Want) }

// ClusterZone returns the first block that serves Services, and its domain.
func ClusterZone(config *check.Config) (*check.Block, string) {
	for _, block := range config.Blocks {
		d := block.Find("kubernetes")
		if d == nil || UsesOtherCredentials(d) {
			continue
		}
		var keys []string
		for _, key := range block.Keys {
			keys = append(keys, key.Zone)
		}
		imported, _ := d.Option("multicluster")
		imported = plugin.OriginsFromArgsOrServerBlock(imported, nil)
		for _, zone := range plugin.OriginsFromArgsOrServerBlock(slices.Clone(d.Args), keys) {
			if dnsutil.IsReverse("x."+zone) == 0 && !slices.Contains(imported, zone) {
				return block, zone
			}
		}
	}
	return nil, ""
}

// UsesOtherCredentials reports whether a kubernetes directive does without the pod's
// ServiceAccount, and so may well read another cluster.
func UsesOtherCredentials(d *check.Directive) bool {
	_, kubeconfig := d.Option("kubeconfig")
	_, endpoint := d.Option("endpoint")
	return kubeconfig || endpoint
}

func (s *surveyor) compareAnswers(ctx context.Context, r *Replica) ([]Answer, error) {
	block, zone := ClusterZone(r.Config())
	if block == nil {
		if slices.ContainsFunc(r.Config().Blocks, func(b *check.Block) bool { return b.Find("kubernetes") != nil }) {
			return nil, errors.New("its kubernetes plugin has a kubeconfig or endpoint of its own, which may name another cluster")
		}
		return nil, nil
	}
	services := s.services()
	if len(services.Value) == 0 {
		return nil, services.Err
	}
	questions, err := sample(services.Value, r.Config(), block, zone)
	if err != nil || len(questions) == 0 {
		return nil, err
	}
	ask := func(questions []Answer, dnssecOK bool) ([]Answer, error) {
		return throughPort(ctx, s.client, r.Pod, s.dnsPort(r), func(stream io.ReadWriter) ([]Answer, error) { return exchange(stream, questions, dnssecOK) })
	}
	answers, err := ask(questions, false)
	wrong := slices.DeleteFunc(slices.Clone(answers), Answer.Right)
	if err != nil || len(wrong) == 0 {
		return answers, err
	}
	if slices.ContainsFunc(wrong, func(a Answer) bool { return s.now().Sub(lastChange(a.Service.ObjectMeta)) < youngService }) {
		pause(ctx, catchUp)
	}
	if wrong, err = ask(wrong, true); err != nil {
		return nil, err
	}
	wrong = slices.DeleteFunc(wrong, func(a Answer) bool { return !a.Right() && s.hasChanged(ctx, a.Service) })
	return append(slices.DeleteFunc(answers, func(a Answer) bool { return !a.Right() }), wrong...), nil
}

// hasChanged reads the Service once more, since it may have gone while the replica was asked.
func (s *surveyor) hasChanged(ctx context.Context, service *corev1.Service) bool {
	current, err := s.rereads.get([2]string{service.Namespace, service.Name}, func() (*corev1.Service, error) {
		return get(ctx, s.client, s.CoreV1().Services(service.Namespace).Get, service.Name)
	})
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	return current.UID != service.UID || current.Spec.ClusterIP != service.Spec.ClusterIP
}

// sample picks Services that the block must know: the newest, and some of every age.
func sample(services []corev1.Service, config *check.Config, block *check.Block, zone string) ([]Answer, error) {
	d := block.Find("kubernetes")
	if _, filtered := d.Option("namespace_labels"); filtered {
		return nil, errors.New("namespace_labels hides some Services on purpose")
	}
	namespaces, _ := d.Option("namespaces")
	expression, _ := d.Option("labels")
	selector, err := labels.Parse(strings.Join(expression, " "))
	if err != nil {
		return nil, fmt.Errorf("the labels option of kubernetes: %w", err)
	}
	var all []Answer
	for i := range services {
		service := &services[i]
		want, err := netip.ParseAddr(service.Spec.ClusterIP)
		name := dnsutil.Join(service.Name, service.Namespace, "svc", zone)
		if err == nil && service.DeletionTimestamp == nil && selector.Matches(labels.Set(service.Labels)) &&
			(len(namespaces) == 0 || slices.Contains(namespaces, service.Namespace)) && !servedElsewhere(config, block, name) {
			all = append(all, Answer{Service: service, Name: name, Want: want})
		}
	}
	slices.SortStableFunc(all, func(a, b Answer) int { return b.Service.CreationTimestamp.Compare(a.Service.CreationTimestamp.Time) })
	if len(all) <= sampleSize {
		return all, nil
	}
	chosen, older := slices.Clone(all[:sampleNewest]), all[sampleNewest:]
	for i := range sampleSize - sampleNewest {
		chosen = append(chosen, older[(i+1)*len(older)/(sampleSize-sampleNewest)-1])
	}
	return chosen, nil
}

func servedElsewhere(config *check.Config, block *check.Block, name string) bool {
	longest := func(b *check.Block) int {
		length := 0
		for _, key := range b.Keys {
			if dnsname.Under(name, key.Zone) {
				length = max(length, len(key.Zone))
			}
		}
		return length
	}
	return longest(block) == 0 || slices.ContainsFunc(config.Blocks, func(other *check.Block) bool { return longest(other) > longest(block) })
}

// exchange sends all questions before it reads, to spend one round trip. The CD and DO bits are
// part of the cache's key, so these queries neither read nor write what ordinary clients get.
func exchange(stream io.ReadWriter, questions []Answer, dnssecOK bool) ([]Answer, error) {
	var frames []byte
	for id, question := range questions {
		qtype := dns.TypeA
		if question.Want.Is6() {
			qtype = dns.TypeAAAA
		}
		query := new(dns.Msg).SetQuestion(question.Name, qtype).SetEdns0(dns.DefaultMsgSize, dnssecOK)
		query.Id, query.CheckingDisabled = uint16(id), true
		var err error
		if frames, err = appendMessage(frames, query); err != nil {
			return nil, err
		}
	}
	if _, err := stream.Write(frames); err != nil {
		return nil, err
	}
	answers := slices.Clone(questions)
	for range questions {
		reply, err := readMessage(stream)
		if err != nil {
			return nil, err
		}
		if int(reply.Id) >= len(answers) {
			return nil, errors.New("it answered a question that was not asked")
		}
		answer := &answers[reply.Id]
		answer.Rcode, answer.Got = reply.Rcode, nil
		for _, record := range reply.Answer {
			if record.Header().Rrtype == dns.TypeA || record.Header().Rrtype == dns.TypeAAAA {
				answer.Got = append(answer.Got, addresses(dns.Field(record, 1))...)
			}
		}
	}
	return answers, nil
}

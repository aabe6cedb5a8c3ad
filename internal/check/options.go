package check

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/plugin/kubernetes"

	// The setup of each of these only parses: it opens no file and no socket.
	_ "github.com/coredns/coredns/plugin/acl"
	_ "github.com/coredns/coredns/plugin/bufsize"
	_ "github.com/coredns/coredns/plugin/cache"
	_ "github.com/coredns/coredns/plugin/errors"
	_ "github.com/coredns/coredns/plugin/forward" // once its upstreams are replaced
	_ "github.com/coredns/coredns/plugin/health"
	_ "github.com/coredns/coredns/plugin/loadbalance"
	_ "github.com/coredns/coredns/plugin/log"
	_ "github.com/coredns/coredns/plugin/metrics"
	_ "github.com/coredns/coredns/plugin/ready"
	_ "github.com/coredns/coredns/plugin/reload"
	_ "github.com/coredns/coredns/plugin/rewrite"
	_ "github.com/coredns/coredns/plugin/template"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

var validated = []string{
	"acl", "bufsize", "cache", "errors", "forward", "health", "kubernetes", "loadbalance", "log",
	"prometheus", "ready", "reload", "rewrite", "template",
}

func (b *Block) validates(d Directive) bool {
	return slices.Contains(validated, d.Name) && !d.unresolved && !b.unresolved
}

// badOptions has the common plugins judge their own arguments.
func (b *Block) badOptions() []finding.Finding {
	var findings []finding.Finding
	for _, name := range validated {
		var uses []Directive
		for _, d := range b.Directives {
			// The shared parser has already reported a forward that it could not read.
			if d.Name == name && b.validates(d) && (name != "forward" || b.Forwards != nil) {
				uses = append(uses, d)
			}
		}
		if problem := b.firstRejected(uses); problem != nil {
			findings = append(findings, problem.finding())
		}
	}
	return findings
}

func (b *Block) firstRejected(uses []Directive) *fault {
	var all []caddyfile.Token
	for _, d := range uses {
		tokens := d.tokens
		if d.Name == "forward" {
			if i := slices.IndexFunc(d.Args[1:], isMistypedAddress); i >= 0 {
				return newFault(d.Position, fmt.Sprintf("the upstream %.60q is no IP address, and no name that can be looked up", d.Args[1+i]),
					"write each address in full, with only spaces between them and around a brace")
			}
			tokens = withoutFilesOrNames(d)
		}
		if err := b.setUp(tokens); err != nil {
			return optionFault(d, err)
		}
		all = append(all, tokens...)
	}
	// repeats reports these. Two forward lines that run together would have their words looked up as names.
	if len(uses) < 2 || uses[0].Name == "forward" || slices.Contains(onceOnly, uses[0].Name) && len(corefile.Split(b.File, all)) > 1 {
		return nil
	}
	if err := b.setUp(all); err != nil {
		return optionFault(uses[1], err)
	}
	return nil
}

var addressLike = regexp.MustCompile(`^(\w+://)?[\d.:]+$|[,;{}"']`)

// isMistypedAddress finds what forward would take for a host name, and fail to look up.
func isMistypedAddress(text string) bool {
	return corefile.ParseTarget(text, corefile.Position{}).Kind == corefile.HostName && addressLike.MatchString(text)
}

func (b *Block) setUp(tokens []caddyfile.Token) (err error) {
	defer func() {
		if crash := recover(); crash != nil {
			err = fmt.Errorf("the plugin crashes on this: %v", crash)
		}
	}()
	controller := caddy.NewTestController("dns", "")
	controller.Dispenser = caddyfile.NewDispenserTokens(b.File, tokens)
	controller.ServerBlockKeys = b.zones()
	if tokens[0].Text == "kubernetes" { // its setup would go on to make an API client
		controller.Next()
		_, err := kubernetes.ParseStanza(controller)
		return err
	}
	setup, err := caddy.DirectiveAction("dns", tokens[0].Text)
	if err != nil {
		return err
	}
	return setup(controller)
}

// withoutFilesOrNames replaces what would make forward's setup read a file or look up a name.
func withoutFilesOrNames(d Directive) []caddyfile.Token {
	tokens := slices.Clone(d.tokens)
	for i := 2; i <= len(d.Args); i++ {
		target := corefile.ParseTarget(tokens[i].Text, d.Position)
		dohPath := target.Transport == "https" && strings.Count(target.Text, "/") > 2
		if target.Kind != corefile.Address && target.Text != "" && !dohPath {
			tokens[i].Text = target.Transport + "://" + netip.AddrFrom4([4]byte{192, 0, 2, byte(i)}).String()
		}
	}
	var kept []caddyfile.Token
	for i := 0; i < len(tokens); i++ {
		kept = append(kept, tokens[i])
		if option := tokens[i]; option.Text == "tls" && i > len(d.Args) {
			for i+1 < len(tokens) && tokens[i+1].Line == option.Line && tokens[i+1].File == option.File && tokens[i+1].Text != "}" {
				i++
			}
		}
	}
	return kept
}

func optionFault(d Directive, err error) *fault {
	at, message := d.Position, strings.TrimPrefix(err.Error(), "plugin/"+d.Name+": ")
	if match := caddyError.FindStringSubmatch(message); match != nil {
		at.File, message = match[1], match[3]
		at.Line, _ = strconv.Atoi(match[2])
	}
	page := strings.Replace(d.Name, "prometheus", "metrics", 1)
	return newFault(at, d.Name+": "+finding.Excerpt(message), "correct it as https://coredns.io/plugins/"+page+"/ describes")
}

package check

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coredns/caddy/caddyfile"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

// Config is a Corefile with its imports and variables filled in.
type Config struct {
	Blocks       []*Block
	Findings     []finding.Finding // from reading it
	files        Files
	folder       string
	partial      bool
	byKey        map[Key][]*Block
	hasLoopguard bool
}

// Block is a server block.
type Block struct {
	corefile.Block
	corefile.Position
	Keys       []Key
	Directives []Directive
	binds      bool     // it has a bind line
	hosts      []string // of its bind lines
	size       int      // the steps that it takes to route a query through it
	unresolved bool     // its zones or its guard depend on an unknown variable
}

// Directive is one use of a plugin.
type Directive struct {
	corefile.Directive
	tokens     []caddyfile.Token
	unresolved bool
}

// Find returns the block's first directive with one of the names, or nil.
func (b *Block) Find(names ...string) *Directive {
	if i := slices.IndexFunc(b.Directives, func(d Directive) bool { return slices.Contains(names, d.Name) }); i >= 0 {
		return &b.Directives[i]
	}
	return nil
}

// Mentions reports whether any word of the directive contains text.
func (d *Directive) Mentions(text string) bool {
	return slices.ContainsFunc(d.tokens, func(t caddyfile.Token) bool { return strings.Contains(strings.ReplaceAll(t.Text, `\`, ""), text) })
}

// Load reads a Corefile as CoreDNS would. It never fails: faults become Findings.
func Load(source Source, files Files, env Env) *Config { return load(source, files, env, &budget{}) }

func load(source Source, files Files, env Env, work *budget) *Config {
	e := expander{files: files, env: env, budget: work, snippets: map[string][]word{}, unset: map[string]bool{}, open: map[origin]bool{}}
	problem := e.expandFile(source, corefile.Position{File: source.Name, Line: source.LineOffset + 1})
	if work.exceeded != nil {
		return &Config{Findings: work.skipped()}
	}
	config := &Config{Findings: e.remarks, files: files, folder: folderOf(source), partial: e.partial, byKey: map[Key][]*Block{}}
	var parsed []caddyfile.ServerBlock
	if problem == nil {
		parsed, problem = parseStructure(e.words)
	}
	if problem == nil && len(parsed) == 0 && len(e.remarks) == 0 {
		problem = newFault(corefile.Position{File: source.Name, Line: source.LineOffset + 1}, "there is no server block, so nothing is served", "add one").withExample(".:53 { ... }")
	}
	if problem != nil {
		config.reject(problem)
		return config
	}
	getenv := func(name string) string { value, _ := env(name); return value }
	for _, block := range parsed {
		if config.addBlock(block, e.words, getenv, work); work.exceeded != nil {
			return &Config{Findings: work.skipped()}
		}
	}
	return config
}

func (c *Config) reject(problem *fault) {
	if problem != nil {
		c.Findings = append(c.Findings, problem.finding())
	}
}

var (
	placeholder = regexp.MustCompile(`\bw\d+\b`)
	caddyError  = regexp.MustCompile(`(?s)^(.*?):(\d+) - (?:Error during parsing: |Syntax error: )?(.*)$`)
)

// parseStructure has caddy group the words into blocks and directives. It sees placeholders
// ("w7" for words[7]), so that it imports and substitutes nothing, and each word keeps its origin.
func parseStructure(words []word) ([]caddyfile.ServerBlock, *fault) {
	var text strings.Builder
	var lines []word
	for i, w := range words {
		if w.startsLine || i == 0 {
			lines = append(lines, w)
			text.WriteString("\n")
		}
		switch {
		case corefile.BraceStep(w.Text) != 0:
			fmt.Fprintf(&text, "%s ", w.Text)
		case strings.HasSuffix(w.Text, ","):
			fmt.Fprintf(&text, "w%d, ", i)
		default:
			fmt.Fprintf(&text, "w%d ", i)
		}
	}
	blocks, err := caddyfile.Parse("Corefile", strings.NewReader(strings.TrimPrefix(text.String(), "\n")), nil)
	if err == nil {
		return blocks, orphanFault(blocks, words)
	}
	for _, w := range words {
		if problem := invisibleFault(w, ""); problem != nil {
			return nil, problem
		}
	}
	at, message := lines[len(lines)-1].position(), err.Error()
	if match := caddyError.FindStringSubmatch(message); match != nil {
		if line, _ := strconv.Atoi(match[2]); line >= 1 && line <= len(lines) {
			at, message = lines[line-1].position(), match[3]
		}
	}
	message = placeholder.ReplaceAllStringFunc(message, func(name string) string { return words[indexOf(name)].Text })
	return nil, newFault(at, finding.Excerpt(message), "close every { with a }; put a space before {, and } on a line of its own")
}

// orphanFault finds a block with no zone, which caddy leaves out of its result.
func orphanFault(blocks []caddyfile.ServerBlock, words []word) *fault {
	placed := map[int]bool{}
	for _, block := range blocks {
		for _, key := range block.Keys {
			placed[indexOf(key)] = true
		}
		for _, tokens := range block.Tokens {
			for _, token := range tokens {
				placed[indexOf(token.Text)] = true
			}
		}
	}
	for i, w := range words {
		if !placed[i] && corefile.BraceStep(w.Text) == 0 && w.Text != "" {
			return newFault(w.position(), fmt.Sprintf("%.60q is in a block that has no zone", w.Text), "look for an extra brace above this line")
		}
	}
	return nil
}

// indexOf returns the index that a placeholder names, or -1 for a brace.
func indexOf(name string) int {
	index, err := strconv.Atoi(strings.Trim(name, "w,"))
	if err != nil {
		return -1
	}
	return index
}

func (c *Config) addBlock(parsed caddyfile.ServerBlock, words []word, getenv func(string) string, work *budget) {
	block, known := &Block{}, len(c.Findings)
	_, strayBrace := parsed.Tokens["{"]
	var starts []int
	for name := range parsed.Tokens {
		if name != "{" {
			starts = append(starts, indexOf(name))
		}
	}
	slices.Sort(starts)
	if len(starts) > 0 && !work.spend(words[starts[0]].position(), cost{steps: len(starts) * stepsPerDirective}) {
		return
	}
	for _, key := range parsed.Keys {
		// An extra brace becomes the zone of a block of its own, which CoreDNS serves without complaint.
		if index := indexOf(key); index >= 0 && words[index].Text != "" {
			if block.Line == 0 {
				block.Position = words[index].position()
			}
			if len(starts) > 0 {
				c.reject(invisibleFault(words[index], ""))
			}
			zones := len(block.Keys)
			c.reject(block.addKey(words[index]))
			if !work.spend(block.Position, cost{words: max(0, len(block.Keys)-zones-1)}) { // a network stands for many zones
				return
			}
		}
	}
	for _, start := range starts {
		name := "w" + strconv.Itoa(start)
		own := words[start : start+len(parsed.Tokens[name])+len(parsed.Tokens[name+","])]
		if block.Line == 0 {
			block.Position = own[0].position()
		}
		c.addDirective(block, own)
	}
	if strayBrace {
		c.reject(newFault(block.Position, `this block has a "{" that follows no directive`, "remove it"))
	}
	block.binds, block.hosts = block.Find("bind") != nil, block.bound()
	if len(c.Findings) > known || block.Line == 0 || !work.spend(block.Position, block.measure()) {
		return
	}
	c.parseForwarding(block, getenv)
	c.Blocks, c.hasLoopguard = append(c.Blocks, block), c.hasLoopguard || block.Find("loopguard") != nil
	for _, key := range block.Keys {
		c.byKey[key] = append(c.byKey[key], block)
	}
}

func (c *Config) addDirective(block *Block, words []word) {
	directive := Directive{tokens: make([]caddyfile.Token, len(words))}
	for i, w := range words {
		c.reject(invisibleFault(w, words[0].Text))
		directive.tokens[i] = w.Token
		directive.unresolved = directive.unresolved || w.unresolved
	}
	directive.Directive = corefile.Split(block.File, directive.tokens)[0]
	if !words[0].unresolved {
		block.Directives = append(block.Directives, directive)
	}
}

// parseForwarding hands the block to the parser that the plugin itself uses.
func (c *Config) parseForwarding(block *Block, getenv func(string) string) {
	source := caddyfile.ServerBlock{Keys: block.zones(), Tokens: map[string][]caddyfile.Token{}}
	for _, d := range block.Directives {
		tokens := d.tokens
		if d.unresolved && d.Name == "loopguard" {
			tokens, block.unresolved = tokens[:1], true
		}
		source.Tokens[d.Name] = append(source.Tokens[d.Name], tokens...)
	}
	var err error
	block.Block, err = corefile.ParseBlock(block.File, source, getenv)
	if problem, ok := errors.AsType[*corefile.Error](err); ok {
		c.reject((*fault)(problem))
		block.Forwards = nil // what they do is undefined until the error is fixed
	}
	for _, warning := range block.Warnings {
		if !block.unresolved {
			c.Findings = append(c.Findings, (*fault)(&warning).warning(finding.CorefileInvalid))
		}
	}
}

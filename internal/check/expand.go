package check

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/coredns/caddy/caddyfile"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/internal/finding"
)

// maxSnippetImports is CoreDNS's own limit: TestSnippetLimitIsCaddys.
const maxSnippetImports = 10000

// Env looks up a variable of the server's environment. False means that its value is not known.
type Env func(name string) (string, bool)

type word struct {
	caddyfile.Token
	startsLine bool
	unresolved bool   // it names a variable whose value is not known
	folder     string // of the file that it is in
}

func (w word) position() corefile.Position { return corefile.Position{File: w.File, Line: w.Line} }

// origin identifies a file or a snippet.
type origin struct {
	path, name string
	line       int
}

// expander replaces imports and variables. Caddy's parser would take both from this process,
// which is wrong for the Corefile of a pod.
type expander struct {
	files          Files
	env            Env
	snippets       map[string][]word
	unset          map[string]bool
	words          []word
	budget         *budget
	open           map[origin]bool // what is being imported now
	snippetImports int
	nesting        int
	remarks        []finding.Finding
	partial        bool // an import that must exist could not be read
}

// expandFile takes a file that is imported at a line.
func (e *expander) expandFile(source Source, at corefile.Position) *fault {
	return e.enter(origin{source.Path, source.Name, source.LineOffset}, at, func() *fault {
		if !e.budget.spend(at, cost{bytes: len(source.Data), words: wordsIn(source.Data), steps: stepsPerFile}) {
			return (*fault)(e.budget.exceeded)
		}
		if problem := encodingFault(source); problem != nil {
			return problem
		}
		tokens := corefile.Lex(source.Name, source.Data)
		e.remarks = append(e.remarks, joinedLines(source)...)
		words, folder := make([]word, len(tokens)), folderOf(source)
		for i, token := range tokens {
			words[i] = word{Token: token, startsLine: i == 0 || !corefile.SameLine(tokens[i-1], token), folder: folder}
			words[i].Line += source.LineOffset
		}
		return e.expand(words)
	})
}

func (e *expander) expandSnippet(name string, at corefile.Position) *fault {
	return e.enter(origin{name: name, line: -1}, at, func() *fault {
		if e.snippetImports++; e.snippetImports > maxSnippetImports {
			return newFault(at, fmt.Sprintf("snippets are imported more than %d times, which is CoreDNS's limit", maxSnippetImports), "remove imports that repeat each other")
		}
		body := e.snippets[name]
		size := cost{words: len(body)}
		for _, w := range body {
			size.bytes += len(w.Text)
		}
		if !e.budget.spend(at, size) {
			return (*fault)(e.budget.exceeded)
		}
		return e.expand(body)
	})
}

// enter runs expand, unless that would make an import cycle.
func (e *expander) enter(imported origin, at corefile.Position, expand func() *fault) *fault {
	if e.open[imported] {
		return newFault(at, fmt.Sprintf("%q imports itself, directly or through another import", cmp.Or(imported.path, imported.name)), "remove one import of that cycle")
	}
	e.open[imported] = true
	defer delete(e.open, imported)
	return expand()
}

func (e *expander) expand(words []word) *fault {
	for i := 0; i < len(words); i++ {
		w := words[i]
		followsBlockBrace := e.nesting == 1 && i > 0 && words[i-1].Text == "{"
		switch {
		case w.Text == "import" && (w.startsLine || followsBlockBrace):
			if i+1 == len(words) || words[i+1].startsLine || i+2 < len(words) && !words[i+2].startsLine {
				return newFault(w.position(), "import takes exactly one file, pattern or snippet", "write it on a line of its own").withExample("import custom/*.server")
			}
			i++
			if problem := e.expandImport(e.substitute(words[i])); problem != nil {
				return problem
			}
		case e.nesting == 0 && w.startsLine && strings.HasPrefix(w.Text, "(") && strings.HasSuffix(w.Text, ")"):
			length, problem := e.define(words[i:])
			if problem != nil {
				return problem
			}
			i += length - 1
		default:
			e.nesting = max(0, e.nesting+corefile.BraceStep(w.Text))
			e.words = append(e.words, e.substitute(w))
		}
	}
	return nil
}

// define records the snippet at the start of words, and returns how many words it takes.
func (e *expander) define(words []word) (int, *fault) {
	name, at := strings.TrimSuffix(words[0].Text[1:], ")"), words[0].position()
	if _, defined := e.snippets[name]; defined {
		return 0, newFault(at, fmt.Sprintf("the snippet %q is defined twice", name), "remove or rename one of them")
	}
	open := 0
	for i := 1; i < len(words) && words[1].Text == "{"; i++ {
		if open += corefile.BraceStep(words[i].Text); open == 0 {
			body := slices.Clone(words[2:i])
			if len(body) > 0 {
				body[0].startsLine = true
			}
			e.snippets[name] = body
			return i + 1, nil
		}
	}
	return 0, newFault(at, fmt.Sprintf("the snippet %q is missing a brace", name), "put its lines between { and }")
}

func (e *expander) expandImport(argument word) *fault {
	at, pattern := argument.position(), argument.Text
	if _, defined := e.snippets[pattern]; defined {
		return e.expandSnippet(pattern, at)
	}
	if argument.unresolved {
		e.partial = true
		return nil
	}
	if strings.Count(pattern, "*") > 1 || strings.Count(pattern, "?") > 1 || strings.Contains(pattern, "[") && strings.Contains(pattern, "]") {
		return newFault(at, fmt.Sprintf("the import pattern %q has more than one wildcard", pattern), "use a single *, and one import for each folder")
	}
	if !filepath.IsAbs(pattern) {
		pattern = filepath.Join(argument.folder, pattern)
	}
	if !e.budget.spend(at, cost{steps: stepsPerFile}) {
		return (*fault)(e.budget.exceeded)
	}
	sources, err := e.files(pattern)
	switch {
	case errors.Is(err, ErrUnseen):
		severity := finding.Info
		if !IsGlob(pattern) {
			severity, e.partial = finding.Warning, true
		}
		e.remarks = append(e.remarks, report(finding.CheckSkipped, severity, at,
			fmt.Sprintf("The import %s was not checked: it is %v.", pattern, err), "Run kubectl loopguard check where the imported files are."))
	case errors.Is(err, fs.ErrNotExist):
		return newFault(at, fmt.Sprintf("there is no file %s to import, and no snippet of that name above", pattern), "correct the name, or remove the import")
	case err != nil:
		return newFault(at, fmt.Sprintf("cannot import %s: %v", pattern, err), "name a regular file")
	}
	for _, source := range sources {
		if problem := e.expandFile(source, at); problem != nil {
			return problem
		}
	}
	return nil
}

var variable = regexp.MustCompile(`\{\$([^}]+)\}|\{%([^}]+)%\}`)

func (e *expander) substitute(w word) word {
	w.Text = variable.ReplaceAllStringFunc(w.Text, func(reference string) string {
		name := strings.Join(variable.FindStringSubmatch(reference)[1:], "")
		if value, known := e.env(name); known {
			if !e.budget.spend(w.position(), cost{bytes: len(value)}) {
				return ""
			}
			return value
		}
		w.unresolved = true
		if !e.unset[name] {
			e.unset[name] = true
			e.remarks = append(e.remarks, report(finding.CheckSkipped, finding.Warning, w.position(),
				fmt.Sprintf("The value of the variable %s is not known here, so what uses it was not checked. If the server lacks it too, CoreDNS reads it as empty.", name),
				fmt.Sprintf("Set %s as it is for the server, and run kubectl loopguard check.", name)))
		}
		return reference
	})
	return w
}

package check

import (
	"bytes"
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

// These keep a Corefile that imports itself, or multiplies its snippets, from running away.
const (
	maxImportDepth = 50
	maxWords       = 1 << 20
)

// Env looks up a variable of the server's environment. False means that its value is not known.
type Env func(name string) (string, bool)

type word struct {
	caddyfile.Token
	startsLine bool
	unresolved bool   // it names a variable whose value is not known
	folder     string // of the file that it is in
}

func (w word) position() corefile.Position { return corefile.Position{File: w.File, Line: w.Line} }

// expander replaces imports and variables. Caddy's parser would take both from this process,
// which is wrong for the Corefile of a pod.
type expander struct {
	files    Files
	env      Env
	snippets map[string][]word
	unset    map[string]bool
	words    []word
	visited  int
	nesting  int
	remarks  []finding.Finding
	partial  bool // an import that must exist could not be read
}

func (e *expander) expandFile(source Source, depth int) *fault {
	if problem := encodingFault(source); problem != nil {
		return problem
	}
	e.remarks = append(e.remarks, joinedLines(source)...)
	var words []word
	lastLine := 0
	for d := caddyfile.NewDispenser(source.Name, bytes.NewReader(source.Data)); d.Next(); {
		token := caddyfile.Token{File: source.Name, Line: d.Line() + source.LineOffset, Text: d.Val()}
		words = append(words, word{Token: token, startsLine: d.Line() > lastLine, folder: filepath.Dir(source.Path)})
		lastLine = d.Line() + strings.Count(d.Val(), "\n")
	}
	return e.expand(words, depth)
}

func (e *expander) expand(words []word, depth int) *fault {
	for i := 0; i < len(words); i++ {
		w := words[i]
		if e.visited++; e.visited > maxWords {
			return newFault(w.position(), "the imports expand to over a million words", "remove the imports that repeat each other")
		}
		followsBlockBrace := e.nesting == 1 && i > 0 && words[i-1].Text == "{"
		switch {
		case w.Text == "import" && (w.startsLine || followsBlockBrace):
			if i+1 == len(words) || words[i+1].startsLine || i+2 < len(words) && !words[i+2].startsLine {
				return newFault(w.position(), "import takes exactly one file, pattern or snippet", "write it on a line of its own").withExample("import custom/*.server")
			}
			i++
			if problem := e.expandImport(e.substitute(words[i]), depth+1); problem != nil {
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
	return 0, newFault(at, fmt.Sprintf("the snippet %q lacks a brace", name), "put its lines between { and }")
}

func (e *expander) expandImport(argument word, depth int) *fault {
	at, pattern := argument.position(), argument.Text
	if depth > maxImportDepth {
		return newFault(at, fmt.Sprintf("%q imports itself, directly or through another import", pattern), "remove the import that closes the circle")
	}
	if body, defined := e.snippets[pattern]; defined {
		return e.expand(body, depth)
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
		if problem := e.expandFile(source, depth); problem != nil {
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

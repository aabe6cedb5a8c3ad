package corefile

import (
	"bytes"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

// Directive is one use of a plugin.
type Directive struct {
	Position
	Name    string
	Args    []string
	Options []Option
	Braced  bool // it has braces, even if they are empty
}

// Option is one line inside a directive's braces. Any further braces are among its words.
type Option struct {
	Position
	Name string
	Args []string
}

// Lex returns the words of a file as they are written, with no import or variable filled in.
func Lex(file string, data []byte) []caddyfile.Token {
	var tokens []caddyfile.Token
	for d := caddyfile.NewDispenser(file, bytes.NewReader(data)); d.Next(); {
		tokens = append(tokens, caddyfile.Token{File: file, Line: d.Line(), Text: d.Val()})
	}
	return tokens
}

// Split groups tokens into directives. It does not use the Dispenser, which takes the last brace of `{ fallback A }` for an argument.
func Split(mainFile string, tokens []caddyfile.Token) []Directive {
	var directives []Directive
	var d *Directive
	depth := 0
	for i, token := range tokens {
		at, continues := PositionOf(mainFile, token), i > 0 && SameLine(tokens[i-1], token)
		switch {
		case d == nil || depth == 0 && (d.Braced || !continues && token.Text != "{"):
			directives = append(directives, Directive{Position: at, Name: token.Text})
			d = &directives[len(directives)-1]
		case depth == 0 && token.Text == "{":
			depth, d.Braced = 1, true
		case depth == 0:
			d.Args = append(d.Args, token.Text)
		case depth == 1 && token.Text == "}":
			depth = 0
		default:
			depth += BraceStep(token.Text)
			if continues && len(d.Options) > 0 {
				last := &d.Options[len(d.Options)-1]
				last.Args = append(last.Args, token.Text)
			} else {
				d.Options = append(d.Options, Option{Position: at, Name: token.Text})
			}
		}
	}
	return directives
}

// SameLine reports whether a plugin reads next as part of the line that token is on.
func SameLine(token, next caddyfile.Token) bool {
	return token.File == next.File && token.Line+strings.Count(token.Text, "\n") == next.Line
}

// BraceStep returns by how much a word changes the depth of braces.
func BraceStep(word string) int {
	switch word {
	case "{":
		return 1
	case "}":
		return -1
	}
	return 0
}

// Option returns the arguments of every option with this name, and whether there is one.
func (d *Directive) Option(name string) (args []string, found bool) {
	return optionArgs(d.Options, name)
}

func optionArgs(options []Option, name string) (args []string, found bool) {
	for _, option := range options {
		if option.Name == name {
			args, found = append(args, option.Args...), true
		}
	}
	return args, found
}

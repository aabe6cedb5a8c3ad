// Command gen turns plugin.cfg into the binary's imports and its directive order.
// It runs from the root of the repository.
package main

import (
	"fmt"
	"go/format"
	"log"
	"os"
	"strings"
)

const (
	configPath  = "coredns_build/plugin.cfg"
	stockPrefix = "github.com/coredns/coredns/plugin/"
	header      = "// Code generated from coredns_build/plugin.cfg by `make generate`. DO NOT EDIT.\n\n"
)

type entry struct{ directive, importPath string }

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	text, err := os.ReadFile(configPath)
	if err != nil {
		return err
	}
	entries, err := parse(string(text))
	if err != nil {
		return err
	}
	for path, source := range render(entries) {
		formatted, err := format.Source([]byte(source))
		if err != nil {
			return err
		}
		if err := os.WriteFile(path, formatted, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func parse(text string) ([]entry, error) {
	var entries []entry
	seen := map[string]bool{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if strings.TrimSpace(line) == "" {
			continue
		}
		directive, path, _ := strings.Cut(line, ":")
		directive, path = strings.TrimSpace(directive), strings.TrimSpace(path)
		if directive == "" || path == "" {
			return nil, fmt.Errorf("%s:%d: write directive:package", configPath, i+1)
		}
		if seen[directive] {
			return nil, fmt.Errorf("%s:%d: %s is listed twice: remove one", configPath, i+1, directive)
		}
		seen[directive] = true
		if !strings.Contains(path, "/") {
			path = stockPrefix + path
		}
		entries = append(entries, entry{directive, path})
	}
	return entries, nil
}

// render returns the generated sources by path.
func render(entries []entry) map[string]string {
	var imports, directives strings.Builder
	for _, e := range entries {
		fmt.Fprintf(&imports, "_ %q\n", e.importPath)
		fmt.Fprintf(&directives, "%q,\n", e.directive)
	}
	return map[string]string{
		"coredns_build/coredns/zplugins.go": header + "package main\n\nimport (\n" + imports.String() + ")\n",
		"internal/corefile/zdirectives.go": header + "package corefile\n\n" +
			"// Directives are those of our binary, in execution order.\n" +
			"var Directives = []string{\n" + directives.String() + "}\n",
	}
}

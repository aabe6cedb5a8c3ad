package check

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coredns/caddy/caddyfile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/internal/corefile"
)

func noFiles(string) ([]Source, error) { return nil, fs.ErrNotExist }
func noEnv(string) (string, bool)      { return "", false }

func TestLoadAgreesWithCaddyOnImports(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("UPSTREAM", "192.0.2.1")
	require.NoError(t, os.Mkdir(filepath.Join(folder, "sub"), 0o755))
	for name, text := range map[string]string{
		"Corefile":     "import sub/snippets\n. { import base\n  forward . {$UPSTREAM} {\n    import sub/*.opt\n  }\n}\nimport sub/*.none\n",
		"sub/snippets": "(base) {\n  errors\n  log . \"two\nlines\"\n}\n",
		"sub/a.opt":    "\ufeffforce_tcp\nimport b.nested",
		"sub/b.nested": "max_fails {%UPSTREAM%}",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	input, err := ReadFile(filepath.Join(folder, "Corefile"))
	require.NoError(t, err)
	want, err := caddyfile.Parse(input.Path, strings.NewReader(string(input.Data)), nil)
	require.NoError(t, err)

	config := Load(input, Disk, os.LookupEnv)
	require.Empty(t, config.Findings)
	require.Len(t, config.Blocks, len(want))
	require.Len(t, config.Blocks[0].Directives, len(want[0].Tokens))
	for _, d := range config.Blocks[0].Directives {
		tokens := slices.Clone(want[0].Tokens[d.Name])
		for i := range tokens {
			tokens[i].File = corefile.PositionOf(input.Path, tokens[i]).File
		}
		assert.Equal(t, tokens, d.tokens)
	}
}

func TestLoadTakesNothingFromThisProcess(t *testing.T) {
	t.Setenv("LOCAL_SECRET", "secret")
	config := Load(source("Corefile", block("log . {$LOCAL_SECRET}")), noFiles, noEnv)
	assert.Equal(t, []string{".", "{$LOCAL_SECRET}"}, config.Blocks[0].Directives[0].Args)
	assert.Equal(t, []string{"error corefile-invalid Corefile:1"}, brief(Load(source("Corefile", "import load.go"), noFiles, noEnv).Findings))
}

// FuzzLoad holds that whatever Load accepts, CoreDNS's parser accepts, and that no check panics.
func FuzzLoad(f *testing.F) {
	paths, _ := filepath.Glob(testdata + "/corefiles/*.Corefile")
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(string(text))
	}
	for _, text := range []string{"{", "}", "{\n}", ". {\n{\n}\n}", "a, {", ". {\n}\n}\n", ". {\na, b\n}", "(a) {\n}\n. {\nimport a\n}", `"" {`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config := Load(source("Corefile", text), noFiles, noEnv)
		server := Server{ResolvConf: new(source("resolv.conf", "nameserver 127.0.0.1"))}
		for _, found := range slices.Concat(config.Findings, config.unknownDirectives(), config.Rejected(server), config.Forwarding(server)) {
			require.NotEmpty(t, found.Object, found.Message)
		}
		if len(config.Findings) == 0 && !strings.Contains(text, "import") {
			_, err := caddyfile.Parse("Corefile", strings.NewReader(text), nil)
			require.NoError(t, err)
		}
	})
}

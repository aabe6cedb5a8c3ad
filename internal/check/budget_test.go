package check

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coredns/caddy/caddyfile"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// numbered repeats a format in which %[1]d counts from 1000, and %[2]d is the next number round the ring.
func numbered(format string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, 1000+i, 1000+(i+1)%count)
	}
	return text.String()
}

func ring(blocks int) string { return numbered(".:%d {\nloop\nforward . 127.0.0.1:%d\n}\n", blocks) }

func doubling(line string, levels int) string {
	text := "(s0) {\n" + line + "\n}\n"
	for i := range levels {
		text += fmt.Sprintf("(s%d) {\nimport s%d\nimport s%[2]d\n}\n", i+1, i)
	}
	return text + block(fmt.Sprint("import s", levels))
}

func TestRefusesWhatIsOverALimit(t *testing.T) {
	large := strings.Repeat("x", 1<<20)
	for name, test := range map[string]struct{ corefile, limit string }{
		"a comment imported often": {doubling("import comment", 5), "16 MiB"},
		"a word imported often":    {doubling("log . "+large, 5), "16 MiB"},
		"words imported often":     {doubling(strings.Repeat("a ", 1000), 11), "1,000,000 words"},
		"zones times addresses":    {numbered("z%[1]d ", 1100) + "{\nbind" + numbered(" ::%[1]d", 1100) + "\n}", "1,000,000 words"},
		"forwards in one block":    {block(numbered("forward z%[1]d 192.0.2.1\n", 5000)), "steps"},
		"zones of one block":       {numbered("z%[1]d ", 8000) + "{\n}", "steps"},
		"a ring":                   {ring(6000), "steps"},
		"keys of a ConfigMap":      {"kind: ConfigMap\ndata:\n  Corefile: .\n" + numbered("  k%[1]d: x\n", 11000), "steps"},
		"aliases of a Corefile":    {"kind: List\nx: &a '#" + large + "'\nitems:\n" + strings.Repeat("- {kind: ConfigMap, data: {Corefile: *a}}\n", 20), "16 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Run(folderWith(t, map[string]string{"Corefile": test.corefile, "comment": "#" + large}), nil)
			require.ErrorContains(t, err, test.limit)
			assert.Regexp(t, `Corefile\S*:\d+ - .*: check `, err.Error())
		})
	}
}

func TestLoadSaysThatItStopped(t *testing.T) {
	config := Load(source("Corefile", numbered("z%[1]d ", 8000)+"{\n}"), noFiles, noEnv)
	assert.Equal(t, []string{"warning check-skipped Corefile:1"}, brief(config.Findings))
	assert.Empty(t, config.Blocks)
}

func TestLargeCorefilesAreWithinTheLimits(t *testing.T) {
	assert.Len(t, run(t, source("Corefile", ring(2000)), plainResolv), 2000)
	assert.Empty(t, run(t, source("Corefile", numbered("z%[1]d {\nloop\nforward . 192.0.2.1\n}\n", 10000)), plainResolv))
}

func TestFileThatImportsItselfIsReadOnceMore(t *testing.T) {
	input, reads := source("Corefile", "import Corefile"), 0
	config := Load(input, func(string) ([]Source, error) { reads++; return []Source{input}, nil }, noEnv)
	assert.Contains(t, config.Findings[0].Message, "imports itself")
	assert.Equal(t, 1, reads)
}

func TestSnippetLimitIsCaddys(t *testing.T) {
	const atLimit = maxSnippetImports / 100
	for _, extra := range []string{"", "import one\n"} {
		text := "(one) {\n}\n(hundred) {\n" + strings.Repeat("import one\n", 99) + "}\n" + block(strings.Repeat("import hundred\n", atLimit)+extra+"log")
		_, err := caddyfile.Parse("Corefile", strings.NewReader(text), nil)
		require.Equal(t, extra == "", err == nil)
		assert.Equal(t, err == nil, len(Load(source("Corefile", text), noFiles, noEnv).Findings) == 0, extra)
	}
}

package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRepeatsThroughImports(t *testing.T) {
	twice := func(lines string) string { return "(s) {\n" + lines + "\n}\n" + block("loop", "import s", "import s") }
	for corefile, want := range map[string][]string{
		block("hosts", "import more"):          {"error corefile-invalid more:1"},
		block("hosts") + "a {\nimport more\n}": nil,
		twice("dnssec {\n}"):                   {"error corefile-invalid Corefile:2"},
		twice("hosts /etc/hosts"):              {"error corefile-invalid Corefile:2"},
		twice("forward . 192.0.2.1"):           {"error corefile-invalid Corefile:2", "warning check-skipped Corefile:2"},
		twice("cache 30"):                      {"warning corefile-invalid Corefile:2"},
		twice("errors"):                        {"error corefile-invalid Corefile:2", "warning corefile-invalid Corefile:2"},
		twice("log {\nclass error\n}"):         nil,
	} {
		assert.Equal(t, want, brief(run(t, folderWith(t, map[string]string{"Corefile": corefile, "more": "hosts other"}), plainResolv)), corefile)
	}
}

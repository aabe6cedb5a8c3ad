package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	h "github.com/loopguard/loopguard/test/harness"
)

func TestModuleHasNoReplace(t *testing.T) {
	module, err := os.ReadFile(filepath.Join(h.Root(), "go.mod"))
	require.NoError(t, err)
	require.NotContains(t, string(module), "replace ", "it would break go install MODULE@VERSION")
}

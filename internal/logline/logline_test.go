package logline

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFormat(t *testing.T) {
	require.Equal(t, `A loop. code=forwarding-loop to=[::1]:53 file="/my files/a.conf"`,
		New(ForwardingLoop, "A loop.", "to", "[::1]:53", "type", "").With("file", "/my files/a.conf").String())
	_, ok := Parse("A sentence with code=in the middle.")
	require.False(t, ok)
}

// FuzzTextStaysText holds that no file name or zone can end a line, or pass for a code or field.
func FuzzTextStaysText(f *testing.F) {
	for _, text := range []string{"a", "a code=api-sync state=synced", `" state=ended x="`, "a\n[INFO] b", "\xff\\", `x code=a b="`} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		written := New(FileLine, text, "file", text, "line", "3").String()
		require.False(t, strings.ContainsAny(written, "\n\r\x1b"))
		line, ok := Parse(written)
		require.True(t, ok)
		require.Equal(t, FileLine, line.Code)
		require.Equal(t, []string{text, "3", ""}, []string{line.Get("file"), line.Get("line"), line.Get("state")})
	})
}

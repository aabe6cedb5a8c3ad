package resolvconf

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const samples = "../../test/testdata/resolvconf"

func addresses(file File) string {
	var all []string
	for _, server := range file.Servers {
		all = append(all, server.Addr.String())
	}
	return strings.Join(all, " ")
}

func TestSamples(t *testing.T) {
	table, err := os.ReadFile(filepath.Join(samples, "expected.tsv"))
	require.NoError(t, err)
	for _, row := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		columns := strings.Split(row, "\t")
		name, want, says := columns[0], columns[1], columns[2]
		file, err := Read(filepath.Join(samples, name))
		require.NoError(t, err)
		switch {
		case strings.Contains(want, "none"):
			require.Empty(t, file.Servers, name)
		case want == "the first 15":
			require.Len(t, file.Servers, 15)
			require.Equal(t, 16, file.Notes[0].Line)
		default:
			require.Equal(t, want, addresses(file), name)
		}
		if strings.HasPrefix(says, "line ") {
			require.Contains(t, fmt.Sprintf("line %d: %s", file.Notes[0].Line, file.Notes[0].Message), says, name)
		} else if says == "-" {
			require.Empty(t, file.Notes, name)
		}
	}
}

func TestOddFiles(t *testing.T) {
	require.Equal(t, "192.0.2.1 192.0.2.2", addresses(Parse([]byte("nameserver\u00a0192.0.2.1\rnameserver 192.0.2.2\r"))))
	require.Contains(t, Parse([]byte("\xff\xfen\x00")).Notes[0].Message, "UTF-16")
	require.Len(t, Parse([]byte(strings.Repeat("nameserver x\n", 1000))).Notes, maxNotes+1)
}

func TestSizeLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	const line = "\nnameserver 192.0.2.1"
	text := strings.Repeat("#", MaxSize-len(line)) + line
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file, err := Read(path)
	require.NoError(t, err)
	require.Equal(t, "192.0.2.1", addresses(file))

	require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
	_, err = Read(path)
	require.ErrorIs(t, err, ErrTooLarge)
	require.ErrorContains(t, err, path)
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("\ufeffnameserver 192.0.2.53#x\r\nNAMESERVER ::ffff:127.0.0.1 y\nnameserver fe80::1%eth0\nnameserver \x1b[0m"))
	f.Fuzz(func(t *testing.T, data []byte) {
		file := Parse(data)
		require.LessOrEqual(t, len(file.Servers), MaxServers)
		var again string
		for _, server := range file.Servers {
			again += "nameserver " + server.Addr.String() + "\n"
		}
		require.Equal(t, addresses(file), addresses(Parse([]byte(again))))
		for _, note := range file.Notes {
			require.False(t, strings.ContainsAny(note.Message, "\x1b\n\r\x00"), "a note goes to the log")
		}
	})
}

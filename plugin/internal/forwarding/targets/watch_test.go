package targets

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFileCaughtHalfWrittenIsIgnored(t *testing.T) {
	path := filepath.Join(t.TempDir(), "resolv.conf")
	synctest.Test(t, func(t *testing.T) {
		write := func(text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }
		write("nameserver 192.0.2.1")
		changes := make(chan File, 10)
		go Watch(t.Context(), path, File{}.after(read(path)), func(f File) { changes <- f })

		write("")
		time.Sleep(pollEvery + confirmAfter/2)
		write("nameserver 192.0.2.2")
		time.Sleep(time.Minute)
		require.Len(t, changes, 1)
		require.Equal(t, "192.0.2.2", (<-changes).Servers[0].Addr.String())
	})
}

package kubetap

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBookmarkIsFoundHoweverTheStreamIsSplit(t *testing.T) {
	list := strings.Repeat(`{"type":"ADDED","object":{"metadata":{"name":"k8s.io/initial-events"}}}`, 3)
	for size := 1; size < 300; size++ {
		for stream, want := range map[string]bool{list: false, list + `{"annotations":{"k8s.io/initial-events-end":"true"}}`: true} {
			scanner, found := listScanner{}, false
			for chunk := range slices.Chunk([]byte(stream), size) {
				found = found || scanner.finds(chunk)
			}
			require.Equal(t, want, found, "in reads of %d bytes", size)
		}
	}
}

package snapshot

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coredns/coredns/plugin/kubernetes"
	"github.com/coredns/coredns/plugin/kubernetes/object"
	"github.com/coredns/coredns/plugin/test"
	"github.com/coredns/coredns/request"
	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/loopguard/loopguard/internal/corefile"
	h "github.com/loopguard/loopguard/test/harness"
)

// version1 must load in every later release. Never write it again.
const version1, version1Options = "testdata/version1.json.gz", "endpoint_pod_names\nmulticluster clusterset.local\nzonal"

func originOf(server, ca, options string) Origin {
	directive := corefile.Split("", corefile.Lex("", []byte("kubernetes {\n"+options+"\n}")))[0]
	return NewOrigin(&rest.Config{Host: server, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(ca)}}, directive)
}

var origin = originOf("https://10.96.0.1:443", "a CA", version1Options)

// fake is a controller with a file's data.
type fake struct {
	*index
	unimplemented
	synced bool
}

type unimplemented struct{ controller }

func (f *fake) HasSynced() bool                    { return f.synced }
func (f *fake) EndpointsList() []*object.Endpoints { return f.endpoints.all() }
func (f *fake) PodIndex(string) []*object.Pod      { return nil }

func loaded(t testing.TB) *Saved {
	saved, err := (&File{Path: version1, Origin: origin}).Load()
	require.NoError(t, err)
	return saved
}

func syncedCache(t *testing.T) (*Cache, *fake) {
	live := &fake{index: loaded(t).lookups.(*index), synced: true}
	return &Cache{controller: live}, live
}

func read(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func unzipped(t testing.TB, path string) string {
	zip, err := gzip.NewReader(bytes.NewReader(read(t, path)))
	require.NoError(t, err)
	text, err := io.ReadAll(zip)
	require.NoError(t, err)
	return string(text)
}

func zipped(text string) string {
	var out bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = io.WriteString(zip, text)
	zip.Close()
	return out.String()
}

func TestVersion1OpensWhole(t *testing.T) {
	cache, _ := syncedCache(t)
	file := &File{Path: filepath.Join(t.TempDir(), "new", "file"), Origin: origin}
	require.NoError(t, file.Save(cache, []string{"empty", "deleted"}))
	require.ElementsMatch(t, strings.Split(unzipped(t, version1), "\n"), strings.Split(unzipped(t, file.Path), "\n"))

	saved := loaded(t)
	require.Equal(t, []string{"10.96.0.23", "fd00:96::23"}, saved.SvcIndex("dual.shop")[0].ClusterIPs)
	require.Equal(t, "balanced", saved.SvcExtIndexReverse("198.51.100.22")[0].Name)
	require.Len(t, saved.EpIndexReverse("10.244.1.2"), 1, "though the slice has it twice")
	require.Equal(t, "zone-a", saved.EpIndexReverse("fd00:244::1")[0].Zones["fd00:244::1"])
	require.Equal(t, "east", saved.McEpIndex("db.shop")[0].ClusterId)
}

func TestBadFiles(t *testing.T) {
	whole, text := string(read(t, version1)), unzipped(t, version1)
	for name, c := range map[string]struct {
		content string
		origin  Origin
		want    string
	}{
		"empty":           {"", origin, "it is cut short"},
		"text":            {text, origin, "it is damaged (gzip: invalid header)"},
		"zeros":           {strings.Repeat("\x00", 4096), origin, "it is damaged"},
		"no header":       {zipped("[]"), origin, "it is damaged at line 1"},
		"a later version": {zipped(`{"version": 2, "cluster": {}}`), origin, "its format is version 2, and this release reads version 1"},
		"expands":         {zipped(text + strings.Repeat("\n", maxBytes)), origin, "larger than the limit of 64 MiB"},
		"large":           {whole + strings.Repeat("\x00", maxBytes), origin, "larger than the limit of 64 MiB"},
		"a long line":     {zipped(text + strings.Repeat(" ", maxLine) + "\n"), origin, "it is damaged at line"},
		"no cluster IP":   {zipped(text + `{"kind": "service"}`), origin, "it is damaged at line"},
		"spare names":     {zipped(text + `{"kind": "endpoints", "hostnames": ["a"]}`), origin, "it is damaged at line"},
		"another CA":      {whole, originOf("https://10.96.0.1:443", "another CA", version1Options), "from another cluster"},
		"another address": {whole, originOf("https://10.43.0.1:443", "a CA", version1Options), "from another cluster"},
		"other options":   {whole, originOf("https://10.96.0.1:443", "a CA", "labels a=b"), `other kubernetes options ("endpoint_pod_names; multicluster`},
	} {
		saved, err := (&File{Path: h.WriteFile(t, t.TempDir(), "file", c.content), Origin: c.origin}).Load()
		require.ErrorContains(t, err, c.want, name)
		require.Nil(t, saved)
	}
	_, err := (&File{Path: t.TempDir()}).Load()
	require.ErrorContains(t, err, "not a plain file")

	for i := range len(whole) {
		_, err := decode(strings.NewReader(whole[:i]), origin)
		require.ErrorContains(t, err, "cut short", i)
		if i >= 10 { // gzip's own header has no checksum, and no data
			_, err = decode(strings.NewReader(whole[:i]+string([]byte{^whole[i]})+whole[i+1:]), origin)
			require.Error(t, err, i)
		}
	}
}

func TestOriginIgnoresLayoutAndCredentials(t *testing.T) {
	_, err := (&File{Path: version1, Origin: originOf("https://10.96.0.1:443", "a CA",
		"zonal # remark\r\nkubeconfig /new/place\r\n multicluster   clusterset.local\r\nendpoint_pod_names")}).Load()
	require.NoError(t, err)
}

func TestOnlyAChangeIsWritten(t *testing.T) {
	cache, live := syncedCache(t)
	dir := t.TempDir()
	file, asOf := &File{Path: filepath.Join(dir, "file"), Origin: origin}, time.Now().Add(-time.Hour).Truncate(time.Second)
	h.WriteFile(t, dir, ".file.new123", "left by a process that was killed")
	var last os.FileInfo
	writes := func(namespaces ...string) bool {
		asOf = asOf.Add(time.Minute)
		cache.Confirm(asOf)
		require.NoError(t, file.Save(cache, namespaces))
		saved, err := file.Load()
		require.NoError(t, err)
		require.True(t, asOf.Equal(saved.AsOf), "the age is from when the data was last up to date")
		before := last
		last, _ = os.Stat(file.Path)
		return !os.SameFile(before, last)
	}
	require.True(t, writes())
	require.False(t, writes())
	live.SvcIndex("web.shop")[0].Version = "2"
	require.True(t, writes(), "also within the second of the last change")
	live.EpIndex("web.shop")[0].Version = "3"
	require.True(t, writes())
	require.True(t, writes("empty"))
	require.NoError(t, os.Truncate(file.Path, 5))
	require.True(t, writes("empty"))
	files, _ := os.ReadDir(dir)
	require.Len(t, files, 1)

	before := read(t, file.Path)
	live.add(record{Kind: kindService, Name: "huge", ClusterIPs: []string{"None"}, ExternalName: strings.Repeat("a", maxLine)})
	require.ErrorIs(t, file.Save(cache, nil), errTooLarge)
	live.synced = false
	require.NoError(t, file.Save(cache, nil))
	require.Equal(t, before, read(t, file.Path), "neither replaces a good file")
}

// FuzzLoad requires that the kubernetes plugin can answer from whatever is accepted.
func FuzzLoad(f *testing.F) {
	head, records, _ := strings.Cut(unzipped(f, version1), "\n")
	for line := range strings.Lines(records) {
		f.Add(head + "\n" + `{"kind":"namespace","namespace":"shop"}` + "\n" + line)
	}
	f.Add(head + "\n" + records)
	f.Add(string(read(f, version1)))
	f.Fuzz(func(t *testing.T, content string) {
		_, _ = decode(strings.NewReader(content), origin)
		data, err := decodeLines(strings.NewReader(content), origin) // no mutation passes gzip's checksum
		if err != nil {
			require.Nil(t, data)
			return
		}
		k := kubernetes.New([]string{"cluster.local.", "in-addr.arpa."})
		k.APIConn, k.Upstream = &fake{index: newIndex([3]int64{})}, nowhere{}
		Attach(k).Use(&Saved{lookups: data})
		for _, name := range slices.Concat(convert(data.ServiceList(), func(s *object.Service) string { return s.Index + ".svc.cluster.local." }),
			[]string{"1.1.244.10.in-addr.arpa.", "cluster.local."}) {
			for _, qtype := range []uint16{dns.TypeA, dns.TypeSRV, dns.TypePTR, dns.TypeSOA} {
				_, _ = k.ServeDNS(t.Context(), &test.ResponseWriter{}, h.Query(name, qtype))
			}
		}
	})
}

type nowhere struct{}

func (nowhere) Lookup(context.Context, request.Request, string, uint16) (*dns.Msg, error) {
	return new(dns.Msg), nil
}

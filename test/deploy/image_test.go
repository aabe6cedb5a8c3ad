//go:build system

package deploy

import (
	"crypto/x509"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/loopguard/loopguard/test/harness"
)

var stamp = []string{"VERSION=1.2.3", "REVISION=abc", "SOURCE_DATE_EPOCH=86400", "ARCH=" + runtime.GOARCH}

type imageConfig struct {
	Architecture string
	Config       struct {
		Entrypoint       []string
		User, WorkingDir string
		Labels           map[string]string
	}
}

type archiveManifest struct {
	Config           string
	RepoTags, Layers []string
}

// unpack extracts a `docker save` archive of one image.
func unpack(t *testing.T, archive string) (dir string, manifest archiveManifest, config imageConfig) {
	dir = t.TempDir()
	run(t, "tar", "-xf", archive, "-C", dir)
	var manifests []archiveManifest
	require.NoError(t, json.Unmarshal(readFile(t, filepath.Join(dir, "manifest.json")), &manifests))
	require.Len(t, manifests, 1)
	require.NoError(t, json.Unmarshal(readFile(t, filepath.Join(dir, manifests[0].Config)), &config))
	return dir, manifests[0], config
}

// pushedConfigs returns the digest of each architecture's configuration, which pins its layers too.
func pushedConfigs(t *testing.T, registry, repository, tag string) map[string]string {
	const mediaType = "application/vnd.docker.distribution.manifest"
	type descriptor struct {
		Digest   string
		Platform struct{ Architecture string }
	}
	url := "http://" + registry + "/v2/" + repository + "/manifests/"
	configs := map[string]string{}
	for _, image := range getJSON[struct{ Manifests []descriptor }](t, url+tag, mediaType+".list.v2+json").Manifests {
		configs[image.Platform.Architecture] = getJSON[struct{ Config descriptor }](t, url+image.Digest, mediaType+".v2+json").Config.Digest
	}
	return configs
}

func TestImage(t *testing.T) {
	harness.NeedTools(t, "make", "tar")
	dist := t.TempDir()
	makeIn := func(dir string, args ...string) {
		run(t, "make", append(append([]string{"-C", dir}, stamp...), args...)...)
	}
	makeIn(harness.Root(), "image", "DIST="+dist)
	archive := filepath.Join(dist, "loopguard-image.tar")
	dir, manifest, config := unpack(t, archive)

	t.Run("runs like the official image, and says what it is", func(t *testing.T) {
		harness.NeedRoot(t)
		harness.NeedTools(t, "getcap", "chroot")
		assert.Equal(t, []string{"loopguard:dev"}, manifest.RepoTags)
		assert.Equal(t, []string{"/coredns"}, config.Config.Entrypoint)
		assert.Equal(t, "65532:65532", config.Config.User)
		assert.Equal(t, "/", config.Config.WorkingDir)
		assert.Subset(t, config.Config.Labels, map[string]string{
			"org.opencontainers.image.version":  "1.2.3",
			"org.opencontainers.image.revision": "abc",
			"org.opencontainers.image.created":  "1970-01-02T00:00:00Z",
		})

		root := t.TempDir()
		require.NoError(t, os.Chmod(root, 0o755))
		run(t, "tar", "-xf", filepath.Join(dir, manifest.Layers[0]), "--xattrs", "--xattrs-include=security.capability", "-C", root)
		assert.Contains(t, run(t, "getcap", filepath.Join(root, "coredns")), "cap_net_bind_service=ep")
		assert.Contains(t, run(t, "chroot", "--userspec="+config.Config.User, root, "/coredns", "-version"),
			"CoreDNS-"+config.Config.Labels["io.coredns.version"]+" loopguard-1.2.3\n")
		roots := readFile(t, filepath.Join(root, "etc/ssl/certs/ca-certificates.crt"))
		assert.True(t, x509.NewCertPool().AppendCertsFromPEM(roots))
		assert.Greater(t, strings.Count(string(roots), "BEGIN CERTIFICATE"), 50)
	})

	t.Run("is pushed as it was built", func(t *testing.T) {
		registry := harness.StartRegistry(t).Address
		makeIn(harness.Root(), "push", "DIST="+dist, "IMAGE="+registry+"/dns/loopguard:1.2.3")
		assert.Equal(t, map[string]string{runtime.GOARCH: manifest.Config}, pushedConfigs(t, registry, "dns/loopguard", "1.2.3"))
	})
}

func TestImageForTwoArchitectures(t *testing.T) {
	registry, dist := harness.StartRegistry(t).Address, t.TempDir()
	t.Setenv("CGO_ENABLED", "0")
	for _, arch := range []string{"amd64", "arm64"} {
		for _, binary := range []string{"coredns", "loopguard-helper"} {
			run(t, "env", "GOOS=linux", "GOARCH="+arch, "go", "build", "-trimpath", "-o", filepath.Join(dist, arch, binary), "./testdata/tiny")
		}
	}
	run(t, "go", packArgs("-tag", registry+"/loopguard:1", "-push", "-out", filepath.Join(dist, "image.tar"),
		filepath.Join(dist, "amd64"), filepath.Join(dist, "arm64"))...)

	want := map[string]string{}
	for arch, archive := range map[string]string{"amd64": "image.tar", "arm64": "image-arm64.tar"} {
		_, manifest, config := unpack(t, filepath.Join(dist, archive))
		assert.Equal(t, arch, config.Architecture)
		want[arch] = manifest.Config
	}
	assert.Equal(t, want, pushedConfigs(t, registry, "loopguard", "1"))
}

func TestBadImageNamesAreRefused(t *testing.T) {
	for name, want := range map[string]string{"loopguard:dev": "names no registry", "Loop Guard": "is not an image name"} {
		out, err := exec.Command("go", packArgs("-tag", name, "-push", t.TempDir())...).CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(out), want)
	}
}

func packArgs(args ...string) []string {
	return append([]string{"run", "-C", inRoot("coredns_build", "image"), "-trimpath", ".", "-version", "1"}, args...)
}

//go:build system && linux

package deploy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"go/version"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/loopguard/loopguard/test/harness"
)

const releaseArchive = "loopguard_1.2.3_linux_" + runtime.GOARCH + ".tar.gz"

func TestRelease(t *testing.T) {
	harness.NeedTools(t, "make", "tar", "syft", "jq", "sha256sum", "helm", "cosign")
	registry, dist := harness.StartRegistry(t).Address, t.TempDir()
	settings := []string{"VERSION=v1.2.3", "REVISION=abc", "SOURCE_DATE_EPOCH=86400", "PLATFORMS=linux/" + runtime.GOARCH,
		"REGISTRY=" + registry + "/DNS", "DOWNLOAD_URL=https://files.example/v1.2.3/", "HELM_FLAGS=--plain-http"}
	makeIn := func(t *testing.T, dir string, args ...string) string {
		return harness.Run(t, "make", append(append([]string{"-C", dir}, settings...), args...)...)
	}
	said := makeIn(t, harness.Root(), "publish", "DIST="+dist)
	out := filepath.Join(dist, "release")
	checksums := string(readFile(t, filepath.Join(out, "checksums.txt")))

	t.Run("warns of a Go that is older than CoreDNS's", func(t *testing.T) {
		module := strings.TrimSpace(run(t, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/coredns/coredns"))
		wanted := "go" + strings.TrimSpace(string(readFile(t, filepath.Join(module, ".go-version"))))
		assert.Equal(t, version.Compare(runtime.Version(), wanted) < 0, strings.Contains(said, "GOTOOLCHAIN="+wanted), said)
	})

	t.Run("works outside the checkout, with no Go", func(t *testing.T) {
		folder, tools := t.TempDir(), t.TempDir()
		run(t, "cp", "-r", out+"/.", folder)
		run(t, "go", append(append([]string{"build", "-o", tools}, harness.GoFlags...), "../demo")...)
		for _, tool := range []string{"sha256sum", "tar", "gzip"} {
			path, err := exec.LookPath(tool)
			require.NoError(t, err)
			require.NoError(t, os.Symlink(path, filepath.Join(tools, tool)))
		}
		there := func(script string) string {
			return run(t, "env", "-i", "-C", folder, "PATH="+tools, "/bin/sh", "-ec", script)
		}
		files, err := os.ReadDir(folder)
		require.NoError(t, err)
		assert.Equal(t, len(files)-1, strings.Count(there("sha256sum --check --strict checksums.txt"), ": OK\n"), "every other file is listed")
		there("tar -xzf " + releaseArchive)
		assert.Contains(t, there("./coredns -version"), " loopguard-v1.2.3\n")
		assert.Contains(t, there("./kubectl-loopguard --version"), "v1.2.3")
		assert.Regexp(t, `(?s)forwarding loop: upstream 127.0.0.1.*192.0.2.80`, there("demo ./coredns Corefile.example"))
		assert.Contains(t, there("./kubectl-loopguard check Corefile.example"), "warning [forward-loop] Corefile.example:11")
	})

	t.Run("is the same from another folder, umask and time", func(t *testing.T) {
		other := filepath.Join(t.TempDir(), "another checkout")
		run(t, "sh", "-ec", `umask 077; mkdir "$1"; cd "$0"; cp -r Makefile go.* setup.go LICENSE Corefile.example cmd coredns_build deploy internal plugin "$1"`, harness.Root(), other)
		makeIn(t, other, "release")
		assert.Equal(t, checksums, string(readFile(t, filepath.Join(other, "dist", "release", "checksums.txt"))))
	})

	t.Run("has a krew manifest and an SBOM that fit the archive", func(t *testing.T) {
		var krew struct {
			Spec struct {
				Version   string
				Platforms []struct{ URI, Sha256, Bin string }
			}
		}
		require.NoError(t, yaml.Unmarshal(readFile(t, filepath.Join(out, "loopguard.krew.yaml")), &krew))
		assert.Equal(t, "v1.2.3", krew.Spec.Version)
		assert.Equal(t, []struct{ URI, Sha256, Bin string }{{
			"https://files.example/v1.2.3/" + releaseArchive, fmt.Sprintf("%x", sha256.Sum256(readFile(t, filepath.Join(out, releaseArchive)))), "kubectl-loopguard",
		}}, krew.Spec.Platforms)

		var sbom struct {
			Components []struct{ Name, Version string }
		}
		require.NoError(t, json.Unmarshal(readFile(t, filepath.Join(out, "loopguard_1.2.3.sbom.json")), &sbom))
		for _, module := range []string{"github.com/coredns/coredns", "k8s.io/cli-runtime"} {
			assert.Contains(t, sbom.Components, struct{ Name, Version string }{module, strings.TrimSpace(run(t, "go", "list", "-m", "-f", "{{.Version}}", module))})
		}
	})

	t.Run("has a chart for the image that is pushed", func(t *testing.T) {
		chart, image := filepath.Join(out, "loopguard-1.2.3.tgz"), registry+"/dns/loopguard:v1.2.3"
		run(t, "helm", "lint", "--strict", chart)
		assert.Equal(t, image, replicaSpec(t, byName(t, run(t, "helm", "template", "loopguard", chart, "-n", "kube-system"))).Containers[0].Image)
		assert.NotContains(t, run(t, "tar", "-tf", chart), "alerts_test.yaml")
		_, manifest, _ := unpack(t, filepath.Join(out, "loopguard-image-1.2.3-"+runtime.GOARCH+".tar"))
		assert.Equal(t, []string{image}, manifest.RepoTags)
		assert.Equal(t, map[string]string{runtime.GOARCH: manifest.Config}, pushedConfigs(t, registry, "dns/loopguard", "v1.2.3"))
	})

	// A key stands in for the workflow's identity, which only a hosted run has.
	t.Run("is signed", func(t *testing.T) {
		t.Setenv("COSIGN_PASSWORD", "")
		key := filepath.Join(t.TempDir(), "cosign")
		run(t, "cosign", "generate-key-pair", "--output-key-prefix", key)
		root := writeFile(t, "trusted_root.json", `{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}`)
		verify := func(command string, args ...string) error {
			return exec.Command("cosign", append([]string{command, "--key", key + ".pub", "--trusted-root", root, "--insecure-ignore-tlog"}, args...)...).Run()
		}
		signed := []string{registry + "/dns/loopguard:v1.2.3", registry + "/dns/charts/loopguard:1.2.3"}
		require.Error(t, verify("verify", signed[0]))
		noServices := writeFile(t, "signing.json", `{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"}`)
		makeIn(t, harness.Root(), "sign", "DIST="+dist, "COSIGN_FLAGS=--key "+key+".key --signing-config "+noServices+" --trusted-root "+root)
		for _, reference := range signed {
			assert.NoError(t, verify("verify", reference), reference)
		}
		assert.NoError(t, verify("verify-blob", "--bundle", filepath.Join(out, "checksums.txt.sigstore.json"), filepath.Join(out, "checksums.txt")))
	})
}

func TestBadReleaseSettingsAreRefusedBeforeAnythingIsLost(t *testing.T) {
	harness.NeedTools(t, "make", "syft", "jq")
	dist := t.TempDir()
	earlier := harness.WriteFile(t, dist, "release/checksums.txt", "earlier")
	for setting, want := range map[string]string{
		"VERSION=0.2":                       "VERSION=v0.2.0",
		"PLATFORMS=plan9/386":               "is not a platform",
		"PLATFORMS=":                        "is empty",
		"REGISTRY=https://registry.example": "with no scheme",
		"DOWNLOAD_URL=files.example":        "is not a web address",
	} {
		out, err := exec.Command("make", "-C", harness.Root(), "release", "VERSION=v1.2.3", "DIST="+dist, setting).CombinedOutput()
		assert.Error(t, err, setting)
		assert.Contains(t, string(out), want)
		assert.FileExists(t, earlier)
	}
}

package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// release is what all architectures of one image share.
type release struct {
	version, revision string
	created           time.Time
}

// image packs the binaries in folder, with the settings of the official CoreDNS image.
func (r release) image(folder string) (v1.Image, error) {
	arch, coreDNSVersion, err := inspect(filepath.Join(folder, "coredns"))
	if err != nil {
		return nil, err
	}
	files, err := rootFS(folder, r.created)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(files)), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: r.created}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		Created:      created,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint:   []string{"/coredns"},
			User:         "65532:65532", // numeric, or the kubelet cannot check runAsNonRoot
			WorkingDir:   "/",
			ExposedPorts: map[string]struct{}{"53/tcp": {}, "53/udp": {}},
			Labels:       r.labels(coreDNSVersion),
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: created, CreatedBy: "make image"}})
}

func (r release) labels(coreDNSVersion string) map[string]string {
	labels := map[string]string{
		"org.opencontainers.image.title":       "loopguard",
		"org.opencontainers.image.description": "CoreDNS " + coreDNSVersion + " with the loopguard plugin",
		"org.opencontainers.image.version":     r.version,
		"org.opencontainers.image.created":     r.created.Format(time.RFC3339),
		"org.opencontainers.image.licenses":    "Apache-2.0",
		"io.coredns.version":                   coreDNSVersion,
	}
	if r.revision != "" {
		labels["org.opencontainers.image.revision"] = r.revision
	}
	return labels
}

// inspect asks the binary itself, so that the image cannot claim what it does not hold.
func inspect(binary string) (arch, coreDNSVersion string, err error) {
	info, err := buildinfo.ReadFile(binary)
	if err != nil {
		return "", "", err
	}
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	if settings["GOOS"] != "linux" || settings["CGO_ENABLED"] != "0" {
		return "", "", fmt.Errorf("%s would not run in the image: build it with GOOS=linux CGO_ENABLED=0", binary)
	}
	for _, module := range info.Deps {
		if module.Path == "github.com/coredns/coredns" {
			return settings["GOARCH"], strings.TrimPrefix(module.Version, "v"), nil
		}
	}
	return "", "", fmt.Errorf("%s is not built on CoreDNS: build ./coredns_build/coredns", binary)
}

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// writeArchives writes one `docker save` archive for each image, since that format has no index.
func writeArchives(firstPath string, tag name.Tag, images []v1.Image) error {
	if err := os.MkdirAll(filepath.Dir(firstPath), 0o755); err != nil {
		return err
	}
	for i, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return err
		}
		path := firstPath
		if i > 0 {
			path = strings.TrimSuffix(firstPath, ".tar") + "-" + config.Architecture + ".tar"
		}
		if err := tarball.WriteToFile(path, tag, image); err != nil {
			return err
		}
		digest, err := image.Digest()
		if err != nil {
			return err
		}
		fmt.Printf("wrote %s: %s for linux/%s, %s\n", path, tag, config.Architecture, digest)
	}
	return nil
}

// pushImages pushes an index of all architectures, with the credentials of `docker login`.
func pushImages(tag name.Tag, images []v1.Image) error {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("pushing %s: %w", tag, err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	fmt.Printf("pushed %s@%s\n", tag, digest)
	return nil
}

// namesRegistry keeps a bare name from being pushed to a public default registry by accident.
func namesRegistry(reference string) bool {
	tag, err := name.NewTag(reference, name.WithDefaultRegistry(""))
	return err == nil && tag.RegistryStr() != ""
}

// Command image packs loopguard's static binaries into a container image, with no base image
// and no container engine. The same binaries and flags give the same bytes.
//
// Usage:
//
//	image -tag REF -version V -epoch SECONDS [-out FILE] [-push] FOLDER...
//
// Each FOLDER holds the binaries of one architecture.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("image: ")
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var (
		reference = flag.String("tag", "", "the image's name and tag")
		version   = flag.String("version", "", "loopguard's version")
		revision  = flag.String("revision", "", "the commit, if known")
		epoch     = flag.Int64("epoch", 0, "the time of the image and its files, in Unix seconds")
		out       = flag.String("out", "", "the archive to write; further architectures get a suffix")
		push      = flag.Bool("push", false, "push to the registry that the tag names")
	)
	flag.Parse()
	if flag.NArg() == 0 || *version == "" || *out == "" && !*push {
		return errors.New("need -version, -out or -push, and a folder of binaries: run this through `make image` or `make push`")
	}
	tag, err := name.NewTag(*reference)
	if err != nil {
		return fmt.Errorf("IMAGE=%q is not an image name: write it as in registry.example/dns/loopguard:1.0 (%w)", *reference, err)
	}
	if *push && !namesRegistry(*reference) {
		return fmt.Errorf("IMAGE=%q names no registry: write it as in registry.example/dns/loopguard:1.0", *reference)
	}

	built := release{version: *version, revision: *revision, created: time.Unix(*epoch, 0).UTC()}
	var images []v1.Image
	for _, folder := range flag.Args() {
		image, err := built.image(folder)
		if err != nil {
			return err
		}
		images = append(images, image)
	}
	if *out != "" {
		if err := writeArchives(*out, tag, images); err != nil {
			return err
		}
	}
	if *push {
		return pushImages(tag, images)
	}
	return nil
}

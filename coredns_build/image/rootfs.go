package main

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// entry is a file, or a folder if its name ends in a slash.
type entry struct {
	name    string
	mode    int64
	content []byte
	xattrs  map[string]string
}

// rootFS returns the image's only layer, as a tar file.
func rootFS(folder string, modified time.Time) ([]byte, error) {
	coredns, err := os.ReadFile(filepath.Join(folder, "coredns"))
	if err != nil {
		return nil, err
	}
	helper, err := os.ReadFile(filepath.Join(folder, "loopguard-helper"))
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	writer := tar.NewWriter(&layer)
	for _, e := range []entry{
		{name: "coredns", mode: 0o755, content: coredns, xattrs: map[string]string{"SCHILY.xattr.security.capability": netBindService()}},
		{name: "etc/", mode: 0o755},
		{name: "etc/group", mode: 0o644, content: []byte("root:x:0:\nnonroot:x:65532:\n")},
		{name: "etc/passwd", mode: 0o644, content: []byte("root:x:0:0::/:/sbin/nologin\nnonroot:x:65532:65532::/:/sbin/nologin\n")},
		{name: "etc/ssl/", mode: 0o755},
		{name: "etc/ssl/certs/", mode: 0o755},
		{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: caRoots()},
		{name: "loopguard-helper", mode: 0o755, content: helper},
		{name: "tmp/", mode: 0o1777},
	} {
		header := tar.Header{
			Typeflag: tar.TypeReg, Name: e.name, Mode: e.mode, Size: int64(len(e.content)),
			ModTime: modified, PAXRecords: e.xattrs, Format: tar.FormatPAX,
		}
		if strings.HasSuffix(e.name, "/") {
			header.Typeflag = tar.TypeDir
		}
		if err := writer.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(e.content); err != nil {
			return nil, err
		}
	}
	err = writer.Close()
	return layer.Bytes(), err
}

// netBindService is what `setcap cap_net_bind_service=+ep` stores: a struct vfs_cap_data.
func netBindService() string {
	const revision2, effective, capNetBindService = 0x02000000, 1, 10
	var data [20]byte
	binary.LittleEndian.PutUint32(data[0:], revision2|effective)
	binary.LittleEndian.PutUint32(data[4:], 1<<capNetBindService)
	return string(data[:])
}

// caRoots is for Corefiles that name the official image's bundle by its path.
func caRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		// PEM cannot carry a constraint, and without it the root would be trusted too far.
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

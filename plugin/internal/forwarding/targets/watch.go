package targets

import (
	"context"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/loopguard/loopguard/internal/resolvconf"
)

const (
	// Reading by path, rather than by inotify, sees through renames, symlinks and bind mounts.
	pollEvery = time.Second
	// A file that is rewritten in place is empty for a moment, so a change must be seen twice.
	confirmAfter = 250 * time.Millisecond
)

var seed = maphash.MakeSeed()

// File is the last good content of a resolv.conf, and what is wrong with it now.
type File struct {
	resolvconf.File
	Err      error
	Optional bool // only host_resolvers names it, so it need not exist

	fingerprint uint64 // of the last reading, good or bad
}

type reading struct {
	data []byte
	err  error
}

func read(path string) reading {
	data, err := resolvconf.ReadBytes(path)
	return reading{data, err}
}

func (r reading) fingerprint() uint64 {
	return maphash.Bytes(seed, r.data) ^ maphash.String(seed, fmt.Sprint(r.err))
}

func (f File) after(r reading) File {
	f.Err, f.fingerprint = r.err, r.fingerprint()
	if r.err == nil {
		f.File = resolvconf.Parse(r.data)
	}
	return f
}

// Watch calls changed whenever the file at path differs from last, until ctx ends.
func Watch(ctx context.Context, path string, last File, changed func(File)) {
	candidate, wait := last.fingerprint, pollEvery
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		now := read(path)
		seen := now.fingerprint()
		wait = pollEvery
		switch seen {
		case last.fingerprint:
		case candidate:
			last = last.after(now)
			changed(last)
		default:
			wait = confirmAfter
		}
		candidate = seen
	}
}

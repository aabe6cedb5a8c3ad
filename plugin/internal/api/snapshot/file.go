package snapshot

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// SaveEvery leaves a slow disk 5 s of the 15 in which a change must be saved.
const SaveEvery = 10 * time.Second

// File is one block's snapshot. Its time of modification says when its data was last known to be up to date.
// One goroutine may call Save, beside any that call Load.
type File struct {
	Path   string
	Origin Origin

	fingerprint uint64      // of what was written last
	left        fs.FileInfo // the file as Save left it, to see if something else has changed it
}

// saving keeps the two loads of a reload from removing each other's unfinished file.
var saving sync.Mutex

// Load returns nil and no error if there is no file.
func (f *File) Load() (*Saved, error) {
	info, err := os.Stat(f.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return nil, nil
	case err != nil:
		return nil, withoutPath(err)
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a plain file")
	case info.Size() > maxBytes:
		return nil, errTooLarge
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer file.Close()
	data, err := decode(file, f.Origin)
	if err != nil {
		return nil, err
	}
	return &Saved{data, info.ModTime()}, nil
}

// Save writes a synced cache's data if that has changed, and otherwise only the file's time. It takes the names that may be namespaces.
func (f *File) Save(cache *Cache, namespaces []string) error {
	if !cache.Synced() {
		return nil
	}
	saving.Lock()
	defer saving.Unlock()
	asOf, data := cache.Current().AsOf, newCapture(cache.controller, f.Origin, namespaces)
	fingerprint := data.fingerprint()
	if fingerprint != f.fingerprint || !f.untouched() || os.Chtimes(f.Path, asOf, asOf) != nil {
		if err := f.replace(data, asOf); err != nil {
			return withoutPath(err)
		}
	}
	f.fingerprint = fingerprint
	f.left, _ = os.Stat(f.Path) // without it, the next Save writes
	return nil
}

func (f *File) untouched() bool {
	info, err := os.Stat(f.Path)
	return err == nil && f.left != nil && info.ModTime().Equal(f.left.ModTime())
}

// replace leaves the old file as it is until the new one is whole, and on the disk.
func (f *File) replace(data capture, asOf time.Time) error {
	dir, unfinished := filepath.Dir(f.Path), "."+filepath.Base(f.Path)+".new"
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir) // a process that was killed leaves one
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), unfinished) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	file, err := os.CreateTemp(dir, unfinished)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := cmp.Or(encode(file, data.header, data.records), file.Sync(), file.Close(), os.Chtimes(file.Name(), asOf, asOf)); err != nil {
		return err
	}
	return os.Rename(file.Name(), f.Path)
}

// withoutPath makes one fault read the same at every try, whatever the unfinished file is called.
func withoutPath(err error) error { return cmp.Or(errors.Unwrap(err), err) }

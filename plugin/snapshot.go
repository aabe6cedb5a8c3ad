package plugin

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	coreplugin "github.com/coredns/coredns/plugin"

	"github.com/loopguard/loopguard/internal/corefile"
	"github.com/loopguard/loopguard/plugin/internal/api/snapshot"
	"github.com/loopguard/loopguard/plugin/internal/host"
	"github.com/loopguard/loopguard/plugin/internal/report"
)

// firstSyncPatience is how long a start waits for the API before it answers from the file. A healthy one of a small cluster takes less.
const firstSyncPatience = time.Second

// snapshotPath names the block's file after its cluster domain, with a number if an earlier block has that too. It is empty for none.
func (b *block) snapshotPath(inst *instance, kubernetes corefile.Directive) string {
	dir := b.parsed.Guard.Snapshot.Dir
	if dir == "" {
		return ""
	} else if !filepath.IsAbs(dir) {
		dir = filepath.Join(b.Config().Root, dir)
	}
	name := "kubernetes." + url.PathEscape(coreplugin.OriginsFromArgsOrServerBlock(kubernetes.Args, b.source.Keys)[0]) // its setup has seen to one
	path := filepath.Join(dir, name+"json.gz")
	for n := 2; slices.Contains(inst.snapshots, path); n++ {
		path = filepath.Join(dir, fmt.Sprintf("%s%d.json.gz", name, n))
	}
	inst.snapshots = append(inst.snapshots, path)
	return path
}

// startFromFile is for the first start, when nothing serves while the kubernetes plugin waits. waited ends when that gives up.
func (a *apiWatch) startFromFile(waited context.Context) {
	defer host.Recover(func() { a.cache.Use(nil) })
	patience := time.After(firstSyncPatience)
	saved := a.readFile()
	if saved != nil {
		select {
		case <-patience:
		case <-waited.Done():
		}
	}
	a.cache.Use(saved)
}

// takeOver is for a reload. It comes after the kubernetes plugin's whole wait, through which the old load goes on serving.
func (a *apiWatch) takeOver(predecessors []*block) {
	defer host.Recover(func() { a.cache.Use(nil) })
	var newest *snapshot.Saved
	if !a.cache.Synced() {
		for _, old := range predecessors {
			if old.api.cache == nil || !a.origin.SameData(old.api.origin) {
				continue
			}
			if saved := old.api.cache.Current(); saved != nil && (newest == nil || saved.AsOf.After(newest.AsOf)) {
				newest = saved
			}
		}
		if newest == nil {
			newest = a.readFile()
		}
	}
	a.cache.Use(newest)
}

func (a *apiWatch) readFile() *snapshot.Saved {
	if a.file == nil {
		return nil
	}
	saved, err := a.file.Load()
	if err != nil {
		log.Warning(report.SnapshotIgnored(a.file.Path, err).String())
	}
	return saved
}

// keepSaving has a goroutine of its own, so that a slow disk holds up nothing else.
func (a *apiWatch) keepSaving(ctx context.Context, out report.Output) {
	saves := report.NewSaves(out, a.file.Path)
	var last time.Time
	host.Every(ctx, apiCheckEvery, func(now time.Time) {
		if now.Sub(last) >= snapshot.SaveEvery && a.cache.Synced() {
			last = now
			saves.Tried(a.file.Save(a.cache, a.tap.Namespaces()), now)
		}
	})
}

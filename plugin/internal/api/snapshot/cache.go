// Package snapshot keeps cluster names answered while the kubernetes plugin has not synced. The data comes from a
// file, or from the previous load of the Corefile. The kubernetes plugin still builds every response.
package snapshot

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/coredns/coredns/plugin/kubernetes"
	"github.com/coredns/coredns/plugin/kubernetes/object"
	corev1 "k8s.io/api/core/v1"
)

// lookups are what saved data can answer. Pods are not among them: an address that has passed to another pod must not be vouched for.
type lookups interface {
	ServiceList() []*object.Service
	SvcIndex(key string) []*object.Service
	SvcIndexReverse(ip string) []*object.Service
	SvcExtIndexReverse(ip string) []*object.Service
	EpIndex(key string) []*object.Endpoints
	EpIndexReverse(ip string) []*object.Endpoints
	ServiceImportList() []*object.ServiceImport
	SvcImportIndex(key string) []*object.ServiceImport
	McEpIndex(key string) []*object.MultiClusterEndpoints
	GetNamespaceByName(name string) (*object.Namespace, error)
	Modified(mode kubernetes.ModifiedMode) int64
}

// controller is the type of the kubernetes plugin's APIConn, which that package does not export.
type controller interface {
	lookups
	EndpointsList() []*object.Endpoints
	PodIndex(ip string) []*object.Pod
	GetNodeByName(ctx context.Context, name string) (*corev1.Node, error)
	Run()
	HasSynced() bool
	Stop() error
}

// Saved is a cluster's data as it once was.
type Saved struct {
	lookups
	AsOf time.Time // when it was last known to be up to date
}

// Cache stands between the kubernetes plugin and its controller. It is safe for concurrent use.
//
// Saved data only fills in what the controller lacks. So a plugin that can sync only some
// resources gives every answer that it gives on stock CoreDNS. The first full sync drops the saved data.
type Cache struct {
	controller
	saved   atomic.Pointer[Saved]
	decided atomic.Bool // Use has been called
	asOf    atomic.Pointer[time.Time]
}

// Attach gives k, which must not have started, a Cache.
func Attach(k *kubernetes.Kubernetes) *Cache {
	c := &Cache{controller: k.APIConn}
	k.APIConn = c
	return c
}

// Use answers from saved, which may be nil, until the first sync.
func (c *Cache) Use(saved *Saved) {
	c.saved.Store(saved)
	c.decided.Store(true)
	c.Synced()
}

// Synced reports whether the controller itself has synced.
func (c *Cache) Synced() bool {
	synced := c.controller.HasSynced()
	if synced && c.saved.Load() != nil {
		c.saved.Store(nil)
	}
	return synced
}

// InUse returns the saved data that answers come from, or nil.
func (c *Cache) InUse() *Saved {
	if c.saved.Load() == nil || c.Synced() {
		return nil
	}
	return c.saved.Load()
}

// HasSynced is true with saved data too. Otherwise the plugin would answer SERVFAIL in place of NXDOMAIN, which ends a search path.
func (c *Cache) HasSynced() bool { return c.InUse() != nil || c.Synced() }

// MayMislead reports whether the plugin's own readiness can be true, now or later, without a sync.
func (c *Cache) MayMislead() bool { return (!c.decided.Load() || c.saved.Load() != nil) && !c.Synced() }

// Confirm records that the controller's data is up to date.
func (c *Cache) Confirm(now time.Time) { c.asOf.Store(&now) }

// Current returns the data that answers come from, or nil if there is none. A controller keeps its own after it is stopped.
func (c *Cache) Current() *Saved {
	if saved := c.InUse(); saved != nil || !c.Synced() {
		return saved
	}
	c.asOf.CompareAndSwap(nil, new(time.Now()))
	return &Saved{c.controller, *c.asOf.Load()}
}

func find[T any](c *Cache, lookup func(lookups, string) []T, key string) []T {
	saved := c.saved.Load() // first, or a sync that ends in between would leave neither with the answer
	if found := lookup(c.controller, key); len(found) > 0 || saved == nil {
		return found
	}
	return lookup(saved.lookups, key)
}

// SvcIndex finds a Service by NAME.NAMESPACE.
func (c *Cache) SvcIndex(key string) []*object.Service { return find(c, lookups.SvcIndex, key) }

// SvcIndexReverse finds Services by their cluster IP.
func (c *Cache) SvcIndexReverse(ip string) []*object.Service {
	return find(c, lookups.SvcIndexReverse, ip)
}

// SvcExtIndexReverse finds Services by their external IP.
func (c *Cache) SvcExtIndexReverse(ip string) []*object.Service {
	return find(c, lookups.SvcExtIndexReverse, ip)
}

// EpIndex finds a Service's endpoints.
func (c *Cache) EpIndex(key string) []*object.Endpoints { return find(c, lookups.EpIndex, key) }

// EpIndexReverse finds endpoints by their address.
func (c *Cache) EpIndexReverse(ip string) []*object.Endpoints {
	return find(c, lookups.EpIndexReverse, ip)
}

// SvcImportIndex finds a ServiceImport.
func (c *Cache) SvcImportIndex(key string) []*object.ServiceImport {
	return find(c, lookups.SvcImportIndex, key)
}

// McEpIndex finds a ServiceImport's endpoints.
func (c *Cache) McEpIndex(key string) []*object.MultiClusterEndpoints {
	return find(c, lookups.McEpIndex, key)
}

// ServiceList is for a zone transfer.
func (c *Cache) ServiceList() []*object.Service {
	return find(c, func(in lookups, _ string) []*object.Service { return in.ServiceList() }, "")
}

// ServiceImportList is for a zone transfer.
func (c *Cache) ServiceImportList() []*object.ServiceImport {
	return find(c, func(in lookups, _ string) []*object.ServiceImport { return in.ServiceImportList() }, "")
}

// GetNamespaceByName returns an error if there is no such namespace.
func (c *Cache) GetNamespaceByName(name string) (*object.Namespace, error) {
	saved := c.saved.Load()
	if namespace, err := c.controller.GetNamespaceByName(name); err == nil || saved == nil {
		return namespace, err
	}
	return saved.GetNamespaceByName(name)
}

// Modified returns a zone's serial.
func (c *Cache) Modified(mode kubernetes.ModifiedMode) int64 {
	saved := c.saved.Load()
	if serial := c.controller.Modified(mode); serial != 0 || saved == nil {
		return serial
	}
	return saved.Modified(mode)
}

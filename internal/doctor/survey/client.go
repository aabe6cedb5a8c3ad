package survey

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	defaultRequestTimeout = 5 * time.Second
	// Large pages, and a limit on their number, bound the requests in a cluster of any size.
	pageSize = 2500
	maxPages = 8
)

// ErrTruncated comes with the part of a list that was read.
var ErrTruncated = fmt.Errorf("there are more than %d, and only those were read", pageSize*maxPages)

// IsForbidden also knows a refused port-forward, which has no status.
func IsForbidden(err error) bool {
	return err != nil && (apierrors.IsForbidden(err) || strings.Contains(err.Error(), "is forbidden"))
}

type client struct {
	kubernetes.Interface
	config  *rest.Config
	timeout time.Duration
	skew    atomic.Int64 // the API server's clock less ours
}

func newClient(config *rest.Config) (*client, error) {
	c := &client{config: rest.CopyConfig(config), timeout: config.Timeout}
	if c.timeout == 0 {
		c.timeout = defaultRequestTimeout
	}
	c.config.Timeout = 0
	c.config.QPS = -1 // the requests are few, and the default limit would make them wait for seconds
	c.config.WarningHandler = rest.NoWarnings{}
	timed := rest.CopyConfig(c.config)
	timed.Wrap(func(next http.RoundTripper) http.RoundTripper { return clockReader{next, &c.skew} })
	var err error
	c.Interface, err = kubernetes.NewForConfig(timed)
	return c, err
}

func (c *client) now() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) }

// clockReader keeps a workstation with a wrong clock from misjudging what is recent.
type clockReader struct {
	next http.RoundTripper
	skew *atomic.Int64
}

func (c clockReader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.next.RoundTrip(request)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil && time.Until(date).Abs() > 5*time.Second {
			c.skew.Store(int64(time.Until(date)))
		}
	}
	return response, err
}

// within returns on time even if call ignores its context, as credential plugins and port-forward dialers do.
func within[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %s", limit))
	defer cancel()
	done := make(chan Read[T], 1)
	go func() { done <- read(call(ctx)) }()
	select {
	case result := <-done:
		if result.Err == nil || ctx.Err() == nil {
			return result.Value, result.Err
		}
	case <-ctx.Done():
	}
	var none T
	return none, context.Cause(ctx)
}

func get[T any](ctx context.Context, c *client, call func(context.Context, string, metav1.GetOptions) (*T, error), name string) (*T, error) {
	object, err := within(ctx, c.timeout, func(ctx context.Context) (*T, error) { return call(ctx, name, metav1.GetOptions{}) })
	if err != nil {
		return nil, err
	}
	return object, nil
}

type page interface {
	runtime.Object
	metav1.ListInterface
}

// list reads the pages of a list whose items are of type T.
func list[T any, P page](ctx context.Context, c *client, call func(context.Context, metav1.ListOptions) (P, error), options metav1.ListOptions) Read[[]T] {
	var items []T
	options.Limit = pageSize
	for range maxPages {
		request := options
		page, err := within(ctx, c.timeout, func(ctx context.Context) (P, error) { return call(ctx, request) })
		if err != nil {
			return read(items, err)
		}
		pointer, _ := meta.GetItemsPtr(page)
		more, ok := pointer.(*[]T)
		if !ok {
			return read(items, errors.New("the API server sent a list of another kind"))
		}
		items = append(items, *more...)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return read(items, nil)
		}
	}
	return read(items, ErrTruncated)
}

// memo runs a read once for each key, however many replicas need it.
type memo[K comparable, V any] struct {
	mu    sync.Mutex // guards reads
	reads map[K]func() (V, error)
}

func (m *memo[K, V]) get(key K, call func() (V, error)) (V, error) {
	m.mu.Lock()
	if m.reads == nil {
		m.reads = map[K]func() (V, error){}
	}
	if m.reads[key] == nil {
		m.reads[key] = sync.OnceValues(call)
	}
	once := m.reads[key]
	m.mu.Unlock()
	return once()
}

package kubetap

import (
	"io"
	"maps"
	"mime"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	restwatch "k8s.io/client-go/rest/watch"

	"github.com/loopguard/loopguard/plugin/internal/api/apisync"
	"github.com/loopguard/loopguard/plugin/internal/host"
)

// NoteNamespaces has the Tap read the names of namespaces as they pass. The plugin's cache cannot list them, and
// one with no Service still has names, such as those of its pods. It must be called before the plugin starts.
func (t *Tap) NoteNamespaces() { t.namespaces = map[string]bool{} }

// Namespaces returns those names. Some may have been deleted while there was no watch.
func (t *Tap) Namespaces() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.namespaces))
}

// namespaceReader returns where to copy a response to, or nil. Writes to it never wait for long, also if it cannot be decoded.
func (t *Tap) namespaceReader(request apisync.Request, response *http.Response) *io.PipeWriter {
	if request.Stream.Resource != "namespaces" || t.namespaces == nil {
		return nil
	}
	body, copied := io.Pipe()
	mediaType, params, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	go func() {
		defer host.Recover(func() {})
		defer body.Close()
		codecs := runtime.NewClientNegotiator(scheme.Codecs.WithoutConversion(), corev1.SchemeGroupVersion)
		objects, events, framer, err := codecs.StreamDecoder(mediaType, params)
		if err != nil {
			return
		}
		if request.Kind == apisync.List {
			t.noteList(objects, body)
		} else {
			t.noteEvents(restwatch.NewDecoder(streaming.NewDecoder(framer.NewFrameReader(body), events), objects))
		}
	}()
	return copied
}

// noteList leaves it to client-go, which reads the same bytes, to report an error.
func (t *Tap) noteList(objects runtime.Decoder, body io.Reader) {
	var list corev1.NamespaceList
	if data, err := io.ReadAll(body); err == nil && runtime.DecodeInto(objects, data, &list) == nil {
		for _, namespace := range list.Items {
			t.note(namespace.Name, watch.Added)
		}
	}
}

func (t *Tap) noteEvents(events watch.Decoder) {
	for {
		change, object, err := events.Decode()
		if err != nil {
			return
		}
		if namespace, ok := object.(*corev1.Namespace); ok && change != watch.Bookmark {
			t.note(namespace.Name, change)
		}
	}
}

func (t *Tap) note(name string, change watch.EventType) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.namespaces[name] = true; change == watch.Deleted {
		delete(t.namespaces, name)
	}
}

package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/loopguard/loopguard/internal/check"
)

// ErrNoCorefile means that the pod's ConfigMap, or its key, does not exist.
var ErrNoCorefile = errors.New("the Corefile does not exist")

const corefileField = "metadata.annotations['" + check.CorefileAnnotation + "']"

// Corefile is what a replica would read if it started now.
type Corefile struct {
	Config     *check.Config
	Name       string // as in findings
	Path, Text string
	Keys       map[string][]string          // of each ConfigMap that was looked into
	ConfigMaps map[string]string            // the ConfigMap of each file, by its Name
	Metadata   map[string]metav1.ObjectMeta // of each ConfigMap
	Changed    time.Time                    // when any of them was last written; zero if that is not known
	Unread     []error                      // why ConfigMaps with imports could not be read
}

func (s *surveyor) configMap(ctx context.Context, namespace, name string) (*corev1.ConfigMap, error) {
	return s.configMaps.get([2]string{namespace, name}, func() (*corev1.ConfigMap, error) {
		return get(ctx, s.client, s.CoreV1().ConfigMaps(namespace).Get, name)
	})
}

func (s *surveyor) readCorefile(ctx context.Context, r *Replica) (*Corefile, error) {
	return LoadCorefile(r.Pod, r.Container, func(name string) (*corev1.ConfigMap, error) { return s.configMap(ctx, r.Pod.Namespace, name) })
}

// LoadCorefile reads a container's Corefile from the ConfigMaps and annotations that it mounts.
func LoadCorefile(pod *corev1.Pod, container *corev1.Container, configMap func(name string) (*corev1.ConfigMap, error)) (*Corefile, error) {
	m := &mounts{pod: pod, container: container, configMap: configMap, corefile: &Corefile{
		ConfigMaps: map[string]string{}, Keys: map[string][]string{}, Metadata: map[string]metav1.ObjectMeta{},
	}}
	location := cmp.Or(flagValue(container, "conf"), "Corefile")
	if !path.IsAbs(location) {
		location = path.Join("/", container.WorkingDir, location)
	}
	sources, err := m.find(location)
	switch {
	case len(m.corefile.Unread) > 0:
		return nil, m.corefile.Unread[0]
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w: nothing in ConfigMap %s supplies %s", ErrNoCorefile, strings.Join(m.consulted, " or "), location)
	case len(sources) == 0:
		return nil, fmt.Errorf("%s does not come from a ConfigMap", location)
	}
	m.corefile.Name, m.corefile.Path, m.corefile.Text = sources[0].Name, location, string(sources[0].Data)
	m.corefile.Config = check.Load(sources[0], m.find, m.env)
	if m.undated {
		m.corefile.Changed = time.Time{}
	}
	return m.corefile, nil
}

// mounts is a container's file system, as far as ConfigMaps make it.
type mounts struct {
	pod       *corev1.Pod
	container *corev1.Container
	configMap func(name string) (*corev1.ConfigMap, error)
	corefile  *Corefile
	consulted []string
	undated   bool
}

func (m *mounts) find(pattern string) ([]check.Source, error) {
	var sources []check.Source
	mounted, opaque := false, false
	for _, mount := range m.container.VolumeMounts {
		root := path.Clean(mount.MountPath)
		if matchesFile, _ := path.Match(pattern, root); !matchesFile && !strings.HasPrefix(pattern, root+"/") {
			continue
		}
		files, complete := m.volume(mount.Name)
		mounted, opaque = true, opaque || !complete
		for _, name := range slices.Sorted(maps.Keys(files)) {
			source := files[name]
			below, inSubPath := name, true
			if mount.SubPath != "" {
				below, inSubPath = strings.CutPrefix(name+"/", path.Clean(mount.SubPath)+"/")
			}
			source.Path = path.Join(root, below)
			if matched, _ := path.Match(pattern, source.Path); matched && inSubPath {
				sources = append(sources, source)
			}
		}
	}
	switch {
	case len(sources) > 0:
		return sources, nil
	case opaque || !mounted && !check.IsGlob(pattern):
		return nil, check.ErrUnseen
	case check.IsGlob(pattern):
		return nil, nil
	}
	return nil, fs.ErrNotExist
}

// volume returns a volume's files by path, and whether those are all of them.
func (m *mounts) volume(name string) (map[string]check.Source, bool) {
	index := slices.IndexFunc(m.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	if index < 0 {
		return nil, false
	}
	files := map[string]check.Source{}
	switch volume := m.pod.Spec.Volumes[index]; {
	case volume.ConfigMap != nil:
		return files, m.project(volume.ConfigMap.Name, volume.ConfigMap.Items, files)
	case volume.Projected != nil:
		complete := true
		for _, source := range volume.Projected.Sources {
			known := source.ConfigMap != nil && m.project(source.ConfigMap.Name, source.ConfigMap.Items, files) ||
				source.DownwardAPI != nil && m.annotations(source.DownwardAPI.Items, files)
			complete = complete && known
		}
		return files, complete
	}
	return nil, false
}

// annotations finds the Corefile of loopguard's chart, which is as old as its pod.
func (m *mounts) annotations(items []corev1.DownwardAPIVolumeFile, files map[string]check.Source) bool {
	for _, item := range items {
		if item.FieldRef == nil || item.FieldRef.FieldPath != corefileField {
			return false
		}
		owner := cmp.Or(metav1.GetControllerOf(m.pod), &metav1.OwnerReference{Kind: "Pod", Name: m.pod.Name})
		files[path.Clean(item.Path)] = check.Source{
			Name: fmt.Sprintf("%s %s/%s[%s]", owner.Kind, m.pod.Namespace, owner.Name, check.CorefileAnnotation), Data: []byte(m.pod.Annotations[check.CorefileAnnotation]),
		}
		m.changedAt(m.pod.CreationTimestamp.Add(-time.Second))
	}
	return true
}

func (m *mounts) changedAt(when time.Time) {
	if when.After(m.corefile.Changed) {
		m.corefile.Changed = when
	}
}

func (m *mounts) project(name string, items []corev1.KeyToPath, files map[string]check.Source) bool {
	m.consulted = append(m.consulted, name)
	configMap, err := m.configMap(name)
	if apierrors.IsNotFound(err) {
		return true
	} else if err != nil {
		m.corefile.Unread = append(m.corefile.Unread, err)
		return false
	}
	m.undated = m.undated || len(configMap.ManagedFields) == 0
	m.changedAt(lastChange(configMap.ObjectMeta))
	m.corefile.Metadata[name] = configMap.ObjectMeta
	contents := map[string][]byte{}
	maps.Copy(contents, configMap.BinaryData)
	for key, text := range configMap.Data {
		contents[key] = []byte(text)
	}
	m.corefile.Keys[name] = slices.Sorted(maps.Keys(contents))
	for key, data := range contents {
		source := check.Source{Name: ConfigMapFile(m.pod.Namespace, name, key), Data: data}
		m.corefile.ConfigMaps[source.Name] = name
		if len(items) == 0 {
			files[key] = source
		}
		for _, item := range items {
			if item.Key == key {
				files[path.Clean(item.Path)] = source
			}
		}
	}
	return true
}

// ConfigMapFile is what findings call a key of a ConfigMap.
func ConfigMapFile(namespace, name, key string) string {
	return fmt.Sprintf("ConfigMap %s/%s[%s]", namespace, name, key)
}

func (m *mounts) env(name string) (string, bool) {
	value, known := "", false
	for _, variable := range m.container.Env {
		if variable.Name != name {
			continue
		}
		switch from := variable.ValueFrom; {
		case from == nil:
			value, known = variable.Value, !strings.Contains(variable.Value, "$(")
		case from.FieldRef != nil:
			value = map[string]string{
				"status.podIP": m.pod.Status.PodIP, "status.hostIP": m.pod.Status.HostIP, "spec.nodeName": m.pod.Spec.NodeName,
				"metadata.name": m.pod.Name, "metadata.namespace": m.pod.Namespace,
			}[from.FieldRef.FieldPath]
			known = value != ""
		case from.ConfigMapKeyRef != nil:
			value, known = "", false
			if configMap, err := m.configMap(from.ConfigMapKeyRef.Name); err == nil {
				value, known = configMap.Data[from.ConfigMapKeyRef.Key]
			}
		default:
			value, known = "", false
		}
	}
	if !known {
		return "", false
	}
	return value, true
}

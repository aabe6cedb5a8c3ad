package survey

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// controllerGrace is how long a working controller gets to notice a change that it has not seen yet.
const controllerGrace = 2 * time.Second

// DaemonSet comes with what explains its state. Pods and Events may include those of others.
type DaemonSet struct {
	*appsv1.DaemonSet
	Pods   Read[[]corev1.Pod]
	Events Read[[]corev1.Event]
}

// NamedDaemonSet is the result of a search by name.
type NamedDaemonSet struct {
	Namespace, Name string // where it was expected
	Found           Read[[]DaemonSet]
}

func (s *surveyor) listDaemonSets(ctx context.Context, namespace string, options metav1.ListOptions) Read[[]appsv1.DaemonSet] {
	sets := list[appsv1.DaemonSet](ctx, s.client, s.AppsV1().DaemonSets(namespace).List, options)
	if slices.ContainsFunc(sets.Value, func(set appsv1.DaemonSet) bool { return set.Status.ObservedGeneration < set.Generation }) {
		pause(ctx, controllerGrace)
		sets = list[appsv1.DaemonSet](ctx, s.client, s.AppsV1().DaemonSets(namespace).List, options)
	}
	return sets
}

func (s *surveyor) readDaemonSets(ctx context.Context) Read[[]DaemonSet] {
	sets := s.listDaemonSets(ctx, s.snapshot.Namespace, metav1.ListOptions{})
	if len(sets.Value) == 0 {
		return Read[[]DaemonSet]{Err: sets.Err}
	}
	// Only a DaemonSet's and a StatefulSet's pods have this label.
	pods := list[corev1.Pod](ctx, s.client, s.CoreV1().Pods(s.snapshot.Namespace).List, metav1.ListOptions{LabelSelector: appsv1.DefaultDaemonSetUniqueLabelKey})
	var all []DaemonSet
	for i := range sets.Value {
		all = append(all, DaemonSet{&sets.Value[i], pods, s.snapshot.Events})
	}
	return read(all, sets.Err)
}

func (s *surveyor) findDaemonSet(ctx context.Context, reference string) NamedDaemonSet {
	named := NamedDaemonSet{Namespace: cmp.Or(s.options.Namespace, s.snapshot.Namespace), Name: reference}
	if namespace, name, qualified := strings.Cut(reference, "/"); qualified {
		named.Namespace, named.Name = namespace, name
	}
	byName := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", named.Name).String()}
	sets := s.listDaemonSets(ctx, metav1.NamespaceAll, byName)
	if apierrors.IsForbidden(sets.Err) {
		if local := s.listDaemonSets(ctx, named.Namespace, byName); len(local.Value) > 0 {
			sets = local
		}
	}
	if i := slices.IndexFunc(sets.Value, func(set appsv1.DaemonSet) bool { return set.Namespace == named.Namespace }); i >= 0 {
		sets.Value = sets.Value[i : i+1]
	}
	const mostNamesakes = 3
	named.Found.Err = sets.Err
	for i := range min(len(sets.Value), mostNamesakes) {
		set := &sets.Value[i]
		named.Found.Value = append(named.Found.Value, DaemonSet{
			DaemonSet: set,
			Pods:      list[corev1.Pod](ctx, s.client, s.CoreV1().Pods(set.Namespace).List, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}),
			Events:    list[corev1.Event](ctx, s.client, s.CoreV1().Events(set.Namespace).List, warnings),
		})
	}
	return named
}

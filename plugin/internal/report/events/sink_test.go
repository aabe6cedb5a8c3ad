package events

import (
	"encoding/base64"
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/loopguard/loopguard/internal/logline"
)

func TestOutageCostsOneLineAndNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines []string
		s := &sink{ctx: t.Context(), warn: func(line logline.Line) { lines = append(lines, line.String()) }}
		write := func(until time.Time, failure error) error {
			_, err := s.write(&corev1.Event{}, func(event *corev1.Event) (*corev1.Event, error) {
				if time.Now().Before(until) {
					return nil, failure
				}
				return event, nil
			})
			return err
		}
		soon := func() time.Time { return time.Now().Add(time.Hour) }
		require.NoError(t, write(soon(), syscall.ECONNREFUSED))
		require.Equal(t, []string{"cannot write Kubernetes Events: refused (connection refused). They are kept until the API takes them. code=events reason=refused"}, lines)
		require.NoError(t, write(soon(), apierrors.NewServiceUnavailable("starting")))
		require.Len(t, lines, 2, "a new outage")

		require.Error(t, write(soon(), apierrors.NewNotFound(corev1.Resource("events"), "expired")))
		require.Len(t, lines, 2)
		for range 3 {
			require.Error(t, write(soon(), apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no"))))
		}
		require.Len(t, lines, 3)
		require.Contains(t, lines[2], "create and patch events")

		lines, s.warned = nil, nil
		failures := []error{syscall.ECONNREFUSED, apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no"))}
		_, err := s.write(&corev1.Event{}, func(*corev1.Event) (*corev1.Event, error) { return nil, failures[min(1, len(lines))] })
		require.Error(t, err)
		require.Len(t, lines, 2, "an outage does not hide a missing permission")
	})
}

func TestPodOf(t *testing.T) {
	claims := `{"kubernetes.io": {"namespace": "kube-system", "node": {"name": "n1"}, "pod": {"name": "dns-1", "uid": "42"}}}`
	pod, node, err := podOf("header." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".signature")
	require.NoError(t, err)
	require.Equal(t, &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: "kube-system", Name: "dns-1", UID: "42"}, pod)
	require.Equal(t, "n1", node)
	for _, token := range []string{"", "secret", "a.secret!.c", "a.e30.c"} {
		_, _, err := podOf(token)
		require.EqualError(t, err, "the ServiceAccount token is not one that the kubelet gives a pod")
	}
}

package survey

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/loopguard/loopguard/internal/check"
)

// ProbeName is the probe pods' app.kubernetes.io/name.
const ProbeName = "loopguard-probe"

const (
	controlPort = 10053
	podStartUp  = 12 * time.Second
	// The cluster ends the pods by itself after this many seconds, in case doctor is killed.
	probeLifetime = 45
)

func pathPort(index int) int { return controlPort + 1 + index }

// probeCorefile makes CoreDNS a client: each port on loopback leads to one path. Without the quick
// health check, forward would ask a closed port again for 5 s; without its domain, that check would be an outside query.
func probeCorefile(paths []Path) string {
	var text strings.Builder
	fmt.Fprintf(&text, ".:%d {\n  bind 127.0.0.1\n  whoami\n}\n", controlPort)
	for i, path := range paths {
		protocol := "prefer_udp"
		if path.Protocol == corev1.ProtocolTCP {
			protocol = "force_tcp"
		}
		fmt.Fprintf(&text, ".:%d {\n  bind 127.0.0.1\n  forward . %s {\n    %s\n    max_fails 1\n    health_check 50ms domain %q\n  }\n}\n",
			pathPort(i), path.To, protocol, path.Name)
	}
	return text.String()
}

// probePod runs a replica's image, at the restricted Pod Security level.
func probePod(namespace string, replica *Replica, paths []Path) *corev1.Pod {
	const nonRoot = 65532
	resources := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: ProbeName + "-" + rand.String(5), Namespace: namespace,
			Labels:      map[string]string{"app.kubernetes.io/name": ProbeName, "sidecar.istio.io/inject": "false"},
			Annotations: map[string]string{check.CorefileAnnotation: probeCorefile(paths), "linkerd.io/inject": "disabled"},
		},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, ActiveDeadlineSeconds: new(int64(probeLifetime)), TerminationGracePeriodSeconds: new(int64(0)),
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(nonRoot)), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name: "client", Image: replica.Container.Image, ImagePullPolicy: corev1.PullIfNotPresent,
				Command: slices.Clone(replica.Container.Command[:min(1, len(replica.Container.Command))]), Args: []string{"-conf", "/probe/Corefile"},
				// A quota may demand all four. The requests are small so that a full node still takes the pod.
				Resources:    corev1.ResourceRequirements{Requests: resources("1m", "1Mi"), Limits: resources("1", "170Mi")},
				VolumeMounts: []corev1.VolumeMount{{Name: "corefile", MountPath: "/probe", ReadOnly: true}},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					// The binary has this as a file capability, and does not start without it.
					Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_BIND_SERVICE"}},
				},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
			Volumes: []corev1.Volume{{Name: "corefile", VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
				Items: []corev1.DownwardAPIVolumeFile{{Path: "Corefile", FieldRef: &corev1.ObjectFieldSelector{FieldPath: corefileField}}},
			}}}},
		},
	}
	if namespace == replica.Pod.Namespace {
		pod.Spec.ImagePullSecrets = replica.Pod.Spec.ImagePullSecrets
	}
	return pod
}

// write is not cut short by an interrupt: an object that is still being made could not be deleted.
func (c *client) write(ctx context.Context, call func(context.Context) error) error {
	_, err := within(context.WithoutCancel(ctx), c.timeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

// own gives the pod an owner that runs nothing and expires, so that the cluster deletes it if doctor cannot.
// Without the permission for that, the pod still stops by itself.
func (s *surveyor) own(ctx context.Context, pod *corev1.Pod) (release func()) {
	jobs := s.BatchV1().Jobs(pod.Namespace)
	job, err := within(context.WithoutCancel(ctx), s.timeout, func(ctx context.Context) (*batchv1.Job, error) {
		return jobs.Create(ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels}, Spec: batchv1.JobSpec{
			Parallelism: new(int32(0)), ActiveDeadlineSeconds: new(int64(probeLifetime)), TTLSecondsAfterFinished: new(int32(0)),
			Template: corev1.PodTemplateSpec{Spec: pod.Spec},
		}}, metav1.CreateOptions{})
	})
	if err != nil {
		return func() {}
	}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}}
	return func() {
		_ = s.write(ctx, func(ctx context.Context) error {
			return jobs.Delete(ctx, job.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		})
	}
}

// withPod runs use while the pod answers.
func (s *surveyor) withPod(ctx context.Context, pod *corev1.Pod, use func() error) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	pods := s.CoreV1().Pods(pod.Namespace)
	created := s.write(ctx, func(ctx context.Context) error {
		_, err := pods.Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
	defer func() { // also after an error, since a request that timed out may have worked
		deleted := s.write(ctx, func(ctx context.Context) error { return pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)) })
		if created == nil && deleted != nil {
			err = fmt.Errorf("the pod %s/%s could not be deleted, and stops within %d s: %w", pod.Namespace, pod.Name, probeLifetime, deleted)
		}
	}()
	if created != nil {
		return created
	}
	if err := s.awaitPod(ctx, pod); err != nil {
		return err
	}
	return use()
}

func (s *surveyor) awaitPod(ctx context.Context, pod *corev1.Pod) error {
	state := "it is pending"
	for deadline := time.Now().Add(podStartUp); time.Now().Before(deadline); pause(ctx, 250*time.Millisecond) {
		current, err := get(ctx, s.client, s.CoreV1().Pods(pod.Namespace).Get, pod.Name)
		if err != nil {
			return err
		}
		state = podState(current)
		switch current.Status.Phase {
		case corev1.PodFailed, corev1.PodSucceeded:
			return fmt.Errorf("the pod ended: %s", state)
		case corev1.PodRunning:
			if err = s.askBesideControl(ctx, pod, nil, clusterPatience); err == nil || IsForbidden(err) {
				return err
			}
			state = err.Error()
		}
	}
	return fmt.Errorf("the pod did not answer within %s: %s", podStartUp, state)
}

func podState(pod *corev1.Pod) string {
	words := []string{string(pod.Status.Phase), pod.Status.Message}
	for _, status := range pod.Status.ContainerStatuses {
		if waiting := status.State.Waiting; waiting != nil {
			words = append(words, waiting.Reason, waiting.Message)
		}
		if ended := status.State.Terminated; ended != nil {
			words = append(words, ended.Reason, ended.Message)
		}
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), ": ")
}

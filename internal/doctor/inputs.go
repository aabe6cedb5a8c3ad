package doctor

import (
	"errors"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/loopguard/loopguard/internal/doctor/survey"
)

// input is a part of the snapshot whose read can fail.
type input struct {
	what       string // starts a sentence
	permission permission
	forFixes   bool // every analyzer sees it, since a fix is safe only with it

	hide      func(*survey.Snapshot)
	isMissing func(*survey.Snapshot) bool

	// One of these returns the error, if the read failed in a way that no analyzer reports as a fault.
	clusterErr func(*survey.Snapshot) error
	replicaErr func(*survey.Replica) error
}

// permission is what a read takes. The scope is empty for the DNS namespace.
type permission struct{ action, scope string }

const wholeCluster = "the whole cluster"

var (
	inputs        []*input
	errUndeclared = errors.New("the analyzer has not declared this input")
)

type snapshot = survey.Snapshot

var (
	serviceInput = ofCluster("The DNS Service", permission{"get services", ""}, func(s *snapshot) *survey.Read[*corev1.Service] { return &s.Service }).
			unless(apierrors.IsNotFound).shared()
	podsInput        = ofCluster("The DNS pods", permission{"list pods", ""}, func(s *snapshot) *survey.Read[[]corev1.Pod] { return &s.Pods }).shared()
	deploymentsInput = ofCluster("Deployments", permission{"list deployments", ""}, func(s *snapshot) *survey.Read[[]appsv1.Deployment] { return &s.Deployments }).shared()
	daemonSetsInput  = ofCluster("DaemonSets", permission{"list daemonsets", ""}, func(s *snapshot) *survey.Read[[]survey.DaemonSet] { return &s.DaemonSets }).shared()

	endpointsInput = ofCluster("The endpoints", permission{"list endpointslices", ""}, func(s *snapshot) *survey.Read[[]discoveryv1.EndpointSlice] { return &s.Endpoints })
	eventsInput    = ofCluster("Events", permission{"list events", ""}, func(s *snapshot) *survey.Read[[]corev1.Event] { return &s.Events })
	budgetsInput   = ofCluster("Disruption budgets", permission{"list poddisruptionbudgets", ""}, func(s *snapshot) *survey.Read[[]policyv1.PodDisruptionBudget] { return &s.Budgets })
	kubeadmInput   = ofCluster("kubeadm's records", permission{"read configmaps and deployments", "namespace kube-system"}, func(s *snapshot) *survey.Read[*survey.Kubeadm] { return &s.Kubeadm })

	nodesInput         = ofCluster("Nodes", permission{"list nodes", wholeCluster}, func(s *snapshot) *survey.Read[[]corev1.Node] { return &s.Nodes })
	kubeletsInput      = ofCluster("The kubelets' settings", permission{"get nodes/proxy", wholeCluster}, func(s *snapshot) *survey.Read[[]survey.Kubelet] { return &s.Kubelets })
	servicesInput      = ofCluster("Services", permission{"list services", wholeCluster}, func(s *snapshot) *survey.Read[[]corev1.Service] { return &s.Services })
	policiesInput      = ofCluster("NetworkPolicies", permission{"list networkpolicies", wholeCluster}, func(s *snapshot) *survey.Read[[]networkingv1.NetworkPolicy] { return &s.Policies })
	volumesInput       = ofCluster("PersistentVolumes", permission{"list persistentvolumes", wholeCluster}, func(s *snapshot) *survey.Read[[]corev1.PersistentVolume] { return &s.Volumes })
	pendingPodsInput   = ofCluster("Pending pods", permission{"list pods", wholeCluster}, func(s *snapshot) *survey.Read[[]corev1.Pod] { return &s.PendingPods })
	mountEventsInput   = ofCluster("Failed mounts", permission{"list events", wholeCluster}, func(s *snapshot) *survey.Read[[]corev1.Event] { return &s.MountEvents })
	endpointCountInput = ofCluster("The number of endpoints", permission{"list endpointslices", wholeCluster}, func(s *snapshot) *survey.Read[int] { return &s.EndpointCount })
	probeInput         = ofCluster("What clients get", permission{}, func(s *snapshot) *survey.Read[*survey.Probe] { return &s.Probe })

	corefileInput = ofReplica("Its Corefile", permission{"get configmaps", ""}, func(r *survey.Replica) *survey.Read[*survey.Corefile] { return &r.Corefile }).
			when(func(r *survey.Replica) bool { return !errors.Is(r.Corefile.Err, survey.ErrNoCorefile) })
	logInput = ofReplica("Its log", permission{"get pods/log", ""}, func(r *survey.Replica) *survey.Read[survey.Log] { return &r.Log })
	// The kubelet soon discards the log of an ended container.
	previousLogInput = ofReplica("The log of its previous container", permission{"get pods/log", ""}, func(r *survey.Replica) *survey.Read[survey.Log] { return &r.Previous }).
				when(func(r *survey.Replica) bool { return r.Log.Err == nil && !r.Ready() })
	permissionsInput = ofReplica("Its permissions", permission{"create subjectaccessreviews", wholeCluster}, func(r *survey.Replica) *survey.Read[[]survey.Permission] { return &r.Denied }).
				when(func(r *survey.Replica) bool { return !errors.Is(r.Denied.Err, survey.ErrUnconfirmed) })

	portForward  = permission{"create pods/portforward", ""}
	metricsInput = ofReplica("Its metrics", portForward, func(r *survey.Replica) *survey.Read[survey.Metrics] { return &r.Metrics }).when(hasOpenPorts)
	answersInput = ofReplica("Its answers", portForward, func(r *survey.Replica) *survey.Read[[]survey.Answer] { return &r.Answers }).when(hasOpenPorts)
	trialInput   = ofReplica("Its answers for outside names", portForward, func(r *survey.Replica) *survey.Read[*survey.Trial] { return &r.Trial }).when(hasOpenPorts)
)

func ofCluster[T any](what string, p permission, field func(*snapshot) *survey.Read[T]) *input {
	inputs = append(inputs, &input{
		what: what, permission: p,
		hide:       func(s *snapshot) { *field(s) = survey.Read[T]{Err: errUndeclared} },
		isMissing:  func(s *snapshot) bool { return field(s).Err != nil && reflect.ValueOf(field(s).Value).IsZero() },
		clusterErr: func(s *snapshot) error { return field(s).Err },
	})
	return inputs[len(inputs)-1]
}

// ofReplica makes an input that is never missing as a whole: the analyzer still runs for the other replicas.
func ofReplica[T any](what string, p permission, field func(*survey.Replica) *survey.Read[T]) *input {
	inputs = append(inputs, &input{
		what: what, permission: p,
		hide: func(s *snapshot) {
			for _, r := range s.Replicas {
				*field(r) = survey.Read[T]{Err: errUndeclared}
			}
		},
		isMissing:  func(*snapshot) bool { return false },
		replicaErr: func(r *survey.Replica) error { return field(r).Err },
	})
	return inputs[len(inputs)-1]
}

func (in *input) shared() *input {
	in.forFixes = true
	return in
}

func (in *input) unless(isFault func(error) bool) *input {
	read := in.clusterErr
	in.clusterErr = func(s *snapshot) error {
		if err := read(s); !isFault(err) {
			return err
		}
		return nil
	}
	return in
}

func (in *input) when(matters func(*survey.Replica) bool) *input {
	read := in.replicaErr
	in.replicaErr = func(r *survey.Replica) error {
		if matters(r) {
			return read(r)
		}
		return nil
	}
	return in
}

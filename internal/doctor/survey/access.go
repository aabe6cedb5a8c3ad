package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/loopguard/loopguard/internal/check"
)

// Permission is one verb on one resource, in every namespace.
type Permission struct{ Verb, Resource, Group string }

// ErrUnconfirmed comes with permissions that no ClusterRole grants, though another authorizer might.
var ErrUnconfirmed = errors.New("no ClusterRoleBinding grants it, but the API server could not be asked to confirm that")

type review struct {
	Permission
	account string
}

// ServiceAccount returns the name of the pod's ServiceAccount.
func ServiceAccount(pod *corev1.Pod) string { return cmp.Or(pod.Spec.ServiceAccountName, "default") }

// Needed returns what the kubernetes plugin lists and watches with the pod's ServiceAccount.
func Needed(config *check.Config) []Permission {
	var needed []Permission
	add := func(resource, group string) {
		if !slices.Contains(needed, Permission{"list", resource, group}) {
			needed = append(needed, Permission{"list", resource, group}, Permission{"watch", resource, group})
		}
	}
	for _, block := range config.Blocks {
		d := block.Find("kubernetes")
		if d == nil || UsesOtherCredentials(d) {
			continue
		}
		add("services", "")
		add("namespaces", "")
		if _, without := d.Option("noendpoints"); !without {
			add("endpointslices", "discovery.k8s.io")
		}
		if mode, _ := d.Option("pods"); slices.Contains(mode, "verified") {
			add("pods", "")
		}
		if zones, _ := d.Option("multicluster"); len(zones) > 0 {
			add("serviceimports", "multicluster.x-k8s.io")
		}
	}
	return needed
}

// deniedPermissions asks the API server, which stores nothing for a review. A user who may only read
// gets the answer from the roles instead.
func (s *surveyor) deniedPermissions(ctx context.Context, r *Replica) ([]Permission, error) {
	needed := Needed(r.Config())
	allowed := make([]Read[bool], len(needed))
	var group sync.WaitGroup
	for i, permission := range needed {
		question := review{permission, ServiceAccount(r.Pod)}
		group.Go(func() {
			allowed[i] = read(s.reviews.get(question, func() (bool, error) { return s.review(ctx, question) }))
		})
	}
	group.Wait()
	var denied []Permission
	for i, verdict := range allowed {
		if verdict.Err != nil {
			return s.deniedByRoles(needed, ServiceAccount(r.Pod), verdict.Err)
		}
		if !verdict.Value {
			denied = append(denied, needed[i])
		}
	}
	return denied, nil
}

func identity(namespace, account string) (user string, groups []string) {
	return fmt.Sprintf("system:serviceaccount:%s:%s", namespace, account),
		[]string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, "system:authenticated"}
}

func (s *surveyor) review(ctx context.Context, question review) (bool, error) {
	request := &authorizationv1.SubjectAccessReview{}
	request.Spec.User, request.Spec.Groups = identity(s.snapshot.Namespace, question.account)
	request.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: question.Verb, Resource: question.Resource, Group: question.Group}
	return within(ctx, s.timeout, func(ctx context.Context) (bool, error) {
		result, err := s.AuthorizationV1().SubjectAccessReviews().Create(ctx, request, metav1.CreateOptions{})
		return err == nil && result.Status.Allowed, err
	})
}

func (s *surveyor) deniedByRoles(needed []Permission, account string, reviewErr error) ([]Permission, error) {
	if s.bindings().Err != nil || s.roles().Err != nil {
		return nil, reviewErr
	}
	user, groups := identity(s.snapshot.Namespace, account)
	isAccount := func(subject rbacv1.Subject) bool {
		return subject.Kind == rbacv1.ServiceAccountKind && subject.Name == account && subject.Namespace == s.snapshot.Namespace ||
			subject.Kind == rbacv1.UserKind && subject.Name == user ||
			subject.Kind == rbacv1.GroupKind && slices.Contains(groups, subject.Name)
	}
	bound := map[string]bool{}
	for _, binding := range s.bindings().Value {
		bound[binding.RoleRef.Name] = bound[binding.RoleRef.Name] || slices.ContainsFunc(binding.Subjects, isAccount)
	}
	var granted []rbacv1.PolicyRule
	for _, role := range s.roles().Value {
		if bound[role.Name] {
			granted = append(granted, role.Rules...)
		}
	}
	denied := slices.DeleteFunc(needed, func(p Permission) bool {
		covered, _ := validation.Covers(granted, []rbacv1.PolicyRule{{Verbs: []string{p.Verb}, Resources: []string{p.Resource}, APIGroups: []string{p.Group}}})
		return covered
	})
	if len(denied) > 0 {
		return denied, ErrUnconfirmed
	}
	return nil, nil
}

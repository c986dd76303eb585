package testenv

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// rbacObject is any of the four kinds of RBAC object.
type rbacObject struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Rules             []rbacv1.PolicyRule `json:"rules"`
	RoleRef           rbacv1.RoleRef      `json:"roleRef"`
	Subjects          []rbacv1.Subject    `json:"subjects"`
}

// WorkloadUser returns a new user with the permissions that the manual lists for a supplied
// kubeconfig, less those for the resources named.
func (s *APIServer) WorkloadUser(ctx context.Context, without ...string) (*envtest.AuthenticatedUser, error) {
	dirs, err := ModuleDirs("github.com/capkops/capkops")
	if err != nil {
		return nil, err
	}
	manifest, err := os.Open(filepath.Join(dirs[0], "config/workload/rbac.yaml"))
	if err != nil {
		return nil, err
	}
	defer manifest.Close() //nolint:errcheck // It is only read.
	suffix := "-" + strings.ToLower(rand.Text()[:8])
	user := envtest.User{Name: "supplied" + suffix}
	var granted []authorizationv1.ResourceAttributes
	for decoder := yaml.NewYAMLToJSONDecoder(manifest); ; {
		var object rbacObject
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		object.Name, object.RoleRef.Name = object.Name+suffix, object.RoleRef.Name+suffix
		for i := range object.Subjects {
			object.Subjects[i].Name += suffix
			user.Groups = append(user.Groups, object.Subjects[i].Name)
		}
		object.drop(without)
		if i := slices.IndexFunc(object.Rules, func(rule rbacv1.PolicyRule) bool { return len(rule.Resources) > 0 }); i >= 0 {
			rule := object.Rules[i]
			granted = append(granted, authorizationv1.ResourceAttributes{Namespace: object.Namespace, Group: rule.APIGroups[0], Resource: rule.Resources[0], Verb: rule.Verbs[0]})
		}
		if err := s.Create(ctx, object.typed()); err != nil {
			return nil, err
		}
	}
	if err := s.awaitPermissions(ctx, user, granted); err != nil {
		return nil, err
	}
	return s.Env.AddUser(user, s.Config)
}

func (o *rbacObject) drop(resources []string) {
	for i := range o.Rules {
		o.Rules[i].Resources = slices.DeleteFunc(o.Rules[i].Resources, func(resource string) bool { return slices.Contains(resources, resource) })
	}
	o.Rules = slices.DeleteFunc(o.Rules, func(rule rbacv1.PolicyRule) bool { return len(rule.Resources)+len(rule.NonResourceURLs) == 0 })
}

func (o *rbacObject) typed() client.Object {
	return map[string]client.Object{
		"ClusterRole":        &rbacv1.ClusterRole{ObjectMeta: o.ObjectMeta, Rules: o.Rules},
		"Role":               &rbacv1.Role{ObjectMeta: o.ObjectMeta, Rules: o.Rules},
		"ClusterRoleBinding": &rbacv1.ClusterRoleBinding{ObjectMeta: o.ObjectMeta, RoleRef: o.RoleRef, Subjects: o.Subjects},
		"RoleBinding":        &rbacv1.RoleBinding{ObjectMeta: o.ObjectMeta, RoleRef: o.RoleRef, Subjects: o.Subjects},
	}[o.Kind]
}

// awaitPermissions waits for the authorizer's cache.
func (s *APIServer) awaitPermissions(ctx context.Context, user envtest.User, granted []authorizationv1.ResourceAttributes) error {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		for _, attributes := range granted {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: user.Name, Groups: user.Groups, ResourceAttributes: &attributes}}
			if err := s.Client.Create(ctx, review); err != nil || !review.Status.Allowed {
				return false, err
			}
		}
		return true, nil
	})
}

package controlplane

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/util/conditions"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

func TestVersionReached(t *testing.T) {
	const edit = "run `kops edit cluster prod.example.com --set spec.kubernetesVersion="
	for name, tc := range map[string]struct {
		wanted, running, applied string
		status                   metav1.ConditionStatus
		reason, message          string
	}{
		"no answer yet":          {"v1.34.3", "", "v1.34.3", metav1.ConditionUnknown, "WaitingForAPIServer", "Available"},
		"the same":               {"v1.34.3", "v1.34.3", "v1.34.3", metav1.ConditionTrue, "Reached", ""},
		"a release candidate":    {"v1.35.0-rc.1", "v1.35.0", "v1.35.0-rc.1", metav1.ConditionTrue, "Reached", ""},
		"the next minor":         {"v1.35.0", "v1.34.3", "v1.34.3", metav1.ConditionFalse, "WaitingForKops", edit + "1.35.0`"},
		"a later patch":          {"v1.34.10", "v1.34.9", "v1.34.9", metav1.ConditionFalse, "WaitingForKops", edit + "1.34.10`"},
		"an unread store":        {"v1.35.0", "v1.34.3", "", metav1.ConditionFalse, "WaitingForKops", edit + "1.35.0`"},
		"applied but not rolled": {"v1.35.0", "v1.34.3", "v1.35.1", metav1.ConditionFalse, "WaitingForKops", "kOps has applied v1.35.1, so let"},
		"kOps went first":        {"v1.34.3", "v1.35.0", "v1.35.0", metav1.ConditionTrue, "ControlPlaneAhead", "runs v1.35.0, which is newer than v1.34.3"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			controlPlane := &controlplanev1.KopsManagedControlPlane{
				Spec:   controlplanev1.KopsManagedControlPlaneSpec{ClusterName: "prod.example.com", Version: tc.wanted},
				Status: controlplanev1.KopsManagedControlPlaneStatus{Version: tc.running, StoreVersion: tc.applied},
			}
			reportVersion(controlPlane)
			g.Expect(conditions.Get(controlPlane, controlplanev1.VersionReachedCondition)).To(And(
				HaveField("Status", tc.status), HaveField("Reason", tc.reason), HaveField("Message", ContainSubstring(tc.message))))

			controlPlane.Spec.Version = ""
			reportVersion(controlPlane)
			g.Expect(controlPlane.Status.Conditions).To(BeEmpty())
		})
	}
}

package enrollment

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

func TestWhichClustersAreLeftAlone(t *testing.T) {
	watched := metav1.ObjectMeta{Labels: map[string]string{clusterv1.WatchLabel: "blue"}}
	cluster, controlPlane := &clusterv1.Cluster{ObjectMeta: watched}, &controlplanev1.KopsManagedControlPlane{}
	for name, c := range map[string]struct {
		cluster      *clusterv1.Cluster
		controlPlane *controlplanev1.KopsManagedControlPlane
		want         stage
	}{
		"watched":                {cluster, controlPlane, running},
		"another manager's":      {&clusterv1.Cluster{}, controlPlane, ignored},
		"a paused control plane": {cluster, &controlplanev1.KopsManagedControlPlane{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{clusterv1.PausedAnnotation: ""}}}, ignored},
		"in mid-move":            {&clusterv1.Cluster{ObjectMeta: watched, Spec: clusterv1.ClusterSpec{Paused: new(true)}}, nil, ignored},
		"no control plane":       {cluster, nil, ending},
	} {
		if got := (&Reconciler{WatchFilter: "blue"}).stageOf(c.cluster, c.controlPlane); got != c.want {
			t.Errorf("%s: the stage is %d, want %d", name, got, c.want)
		}
	}
}

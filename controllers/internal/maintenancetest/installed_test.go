package maintenancetest

import (
	"context"
	"sync"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/summary"
	"github.com/capkops/capkops/internal/test/firstboot"
	"github.com/capkops/capkops/internal/test/teststore"
)

// firstConfiguration is what every worker is created with, unless its test says otherwise.
var firstConfiguration = sync.OnceValues(func() (summary.Input, error) {
	return configurationIn(originalStore, bootstrapv1.KopsConfigSpec{})
})

func configurationIn(store *teststore.Store, spec bootstrapv1.KopsConfigSpec) (summary.Input, error) {
	source := bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName, KubernetesReleaseURL: releases.URL}
	return firstboot.Configuration(context.Background(), source, oldVersion, spec)
}

// writeFirstBoot leaves what the KopsConfig controller would have for a Machine that has booted.
func (f *fixture) writeFirstBoot(name string) {
	installed, err := firstConfiguration()
	f.Expect(err).NotTo(HaveOccurred())
	f.keepSummary(installed)
	f.create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{
		Namespace: f.namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: f.cluster.Name},
		Annotations: map[string]string{node.ConfigurationAnnotation: installed.Configuration.Digest},
	}})
}

func (f *fixture) keepSummary(of summary.Input) {
	f.Expect(summary.Keeper{Client: api.Client, Clock: f.clock}.Keep(f.ctx, f.cluster.Name, f.controlPlane, of)).To(Succeed())
}

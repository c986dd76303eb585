package statestore

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestARefreshIsCheapAndARequestedReadIsFull(t *testing.T) {
	const groups = 20
	g := NewWithT(t)
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.34")
	g.Expect(err).NotTo(HaveOccurred())
	for i := 1; i < groups; i++ {
		g.Expect(store.CopyGroup("nodes", fmt.Sprint("nodes-", i))).To(Succeed())
	}
	server := teststore.NewS3(store.Dir)
	t.Cleanup(server.Close)
	t.Setenv("S3_ENDPOINT", server.Endpoint)
	t.Setenv("S3_ACCESS_KEY_ID", teststore.AccessKeyID)
	t.Setenv("S3_SECRET_ACCESS_KEY", teststore.SecretAccessKey)
	allowed, err := ParseAllowed([]string{server.URL})
	g.Expect(err).NotTo(HaveOccurred())

	controlPlane := &controlplanev1.KopsManagedControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "prod"}}
	controlPlane.Spec.ClusterName, controlPlane.Spec.StateStore.URL = store.ClusterName, server.URL
	cache := NewCache(nil, allowed, time.Hour)
	cost := func(begin func() Read) int64 {
		before := server.Requests()
		g.Eventually(cache.AwaitRead, time.Minute, 5*time.Millisecond).WithArguments(controlPlane, begin()).Should(Succeed())
		return server.Requests() - before
	}
	refresh := func() Read { return Read(cache.poller.Hurry(client.ObjectKeyFromObject(controlPlane))) }

	full := cost(func() Read { cache.Track(t.Context(), controlPlane); return 1 })
	g.Expect(full).To(BeNumerically(">", 4*groups), "a group has two objects, and each is read twice")
	g.Expect(cost(refresh)).To(BeNumerically("<=", 10))
	g.Expect(cost(func() Read { return cache.RequestRead(controlPlane) })).To(Equal(full))
	g.Expect(cost(refresh)).To(BeNumerically("<=", 10))

	g.Expect(store.CopyGroup("nodes", "late")).To(Succeed())
	cost(refresh)
	g.Expect(cache.View(controlPlane)).To(HaveField("Cluster.InstanceGroups", ContainElement("late")))
}

func TestAViewIsKeptUntilItsInstancesDiffer(t *testing.T) {
	g := NewWithT(t)
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.34")
	g.Expect(err).NotTo(HaveOccurred())
	allowed, err := ParseAllowed([]string{store.URL()})
	g.Expect(err).NotTo(HaveOccurred())
	controlPlane := &controlplanev1.KopsManagedControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "prod"}}
	controlPlane.Spec.ClusterName, controlPlane.Spec.StateStore.URL = store.ClusterName, store.URL()
	cache := NewCache(nil, allowed, time.Hour)
	cache.Track(t.Context(), controlPlane)
	read := func() *View {
		g.Eventually(cache.AwaitRead, time.Minute, 5*time.Millisecond).WithArguments(controlPlane, cache.RequestRead(controlPlane)).Should(Succeed())
		view, err := cache.View(controlPlane)
		g.Expect(err).NotTo(HaveOccurred())
		return view
	}
	first := read()
	g.Expect(read()).To(BeIdenticalTo(first))

	g.Expect(store.Set("instancegroup/nodes", "ami-new", "spec", "image")).To(Succeed())
	edited := read()
	g.Expect(edited.Snapshot.Digest()).To(Equal(first.Snapshot.Digest()))
	g.Expect(edited.Launch("nodes")).To(HaveField("Image", "ami-new"))
}

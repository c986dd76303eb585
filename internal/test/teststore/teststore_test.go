package teststore_test

import (
	"crypto/tls"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/test/teststore"
)

func TestCloudHasARealCAUnderTheAppliedID(t *testing.T) {
	g := NewWithT(t)
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.34")
	g.Expect(err).NotTo(HaveOccurred())
	certificate, key, err := store.CA()
	g.Expect(err).NotTo(HaveOccurred())
	pair, err := tls.X509KeyPair(certificate, key)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(store.Read(teststore.WorkerConfig("nodes"))).To(ContainSubstring(pair.Leaf.SerialNumber.String()))
}

func TestMetalIsMadeByKops(t *testing.T) {
	g := NewWithT(t)
	releases := teststore.NewReleases()
	defer releases.Close()
	store, err := teststore.Metal(t.Context(), t.TempDir(), teststore.MetalOptions{Releases: releases})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(store.Read(teststore.CompletedSpec)).To(ContainSubstring("kubernetesVersion: 1.34.3"))
	g.Expect(store.Kops(t.Context(), "get", "instancegroups")).To(ContainSubstring(teststore.MetalGroup))
}

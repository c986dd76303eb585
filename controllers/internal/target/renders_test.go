package target

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/cache"
	clocktesting "k8s.io/utils/clock/testing"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

func TestOnlyEqualRequestsShareARender(t *testing.T) {
	g := NewWithT(t)
	releases := teststore.NewReleases()
	t.Cleanup(releases.Close)
	store, err := teststore.Cloud(t.TempDir(), "minimal-1.34")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(store.SetFileRepository(releases.URL)).To(Succeed())
	snapshot, err := bootstrap.Read(t.Context(), bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName, KubernetesReleaseURL: releases.URL})
	g.Expect(err).NotTo(HaveOccurred())
	withToken := func(token string) bootstrap.Request {
		file := bootstrapv1.File{Path: "/token", ContentFrom: &bootstrapv1.FileSource{Secret: bootstrapv1.SecretKey{Name: "token", Key: "token"}}}
		return bootstrap.Request{Spec: bootstrapv1.KopsConfigSpec{Files: []bootstrapv1.File{file}}, FileContents: map[string][]byte{file.Path: []byte(token)}}
	}
	// The clock stands still, so nothing expires on a slow machine.
	shared := renders{cache.NewExpiringWithClock(clocktesting.NewFakeClock(time.Now()))}
	for _, version := range []string{"v1.33.4", "v1.34.0"} {
		group, err := snapshot.Group(t.Context(), "nodes", version)
		g.Expect(err).NotTo(HaveOccurred())
		for _, request := range []bootstrap.Request{{}, {Spec: bootstrapv1.KopsConfigSpec{PreNodeupCommands: []string{"true"}}}, withToken("old"), withToken("new")} {
			fresh, err := group.Render(request)
			g.Expect(err).NotTo(HaveOccurred())
			first, err := shared.render(group, request)
			g.Expect(first, err).To(HaveField("UserData", fresh.UserData))
			g.Expect(shared.render(group, request)).To(BeIdenticalTo(first))
		}
	}
}

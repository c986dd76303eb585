package summary_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/summary"
)

func TestTextsOfInlineFiles(t *testing.T) {
	g, scheme := NewWithT(t), runtime.NewScheme()
	schemes := runtime.NewSchemeBuilder(corev1.AddToScheme, clusterv1.AddToScheme, bootstrapv1.AddToScheme)
	g.Expect(schemes.AddToScheme(scheme)).To(Succeed())
	keeper := summary.Keeper{Client: fake.NewClientBuilder().WithScheme(scheme).Build(), Clock: clock.RealClock{}}
	in := summary.Input{Configuration: node.Configuration{Digest: "digest"}, NodeupConfig: []byte("{}")}
	add := func(file bootstrapv1.File, content string) {
		in.Spec.Files = append(in.Spec.Files, file)
		in.Configuration.Files = append(in.Configuration.Files, node.File{Path: file.Path, Owner: "root", Content: []byte(content)})
	}
	add(bootstrapv1.File{Path: "/motd"}, "hello\n")
	add(bootstrapv1.File{Path: "/token", ContentFrom: &bootstrapv1.FileSource{}}, "sesame")
	add(bootstrapv1.File{Path: "/large"}, strings.Repeat("x", summary.MaxTextBytes+1))
	for i := range 20 {
		add(bootstrapv1.File{Path: fmt.Sprint("/many-", i)}, strings.Repeat(string(rune('a'+i)), summary.MaxTextBytes))
	}
	keep := func(in summary.Input) *corev1.Secret {
		secret := &corev1.Secret{}
		g.Expect(keeper.Keep(t.Context(), "c", &controlplanev1.KopsManagedControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: "n"}}, in)).To(Succeed())
		g.Expect(keeper.Client.Get(t.Context(), client.ObjectKey{Namespace: "n", Name: summary.Name("c", "digest")}, secret)).To(Succeed())
		return secret
	}
	kept := func(secret *corev1.Secret) (paths []string) {
		for _, file := range in.Spec.Files {
			if text, _ := summary.Summary(secret.Data).Text(file.Path); len(text) > 0 {
				paths = append(paths, file.Path)
			}
		}
		return paths
	}

	// Without a spec the summary is as the first release wrote it.
	released := keep(summary.Input{Configuration: in.Configuration, NodeupConfig: in.NodeupConfig})
	g.Expect(kept(released)).To(BeEmpty())
	completed := keep(in)
	g.Expect(kept(completed)).To(ConsistOf("/motd", "/many-0", "/many-1", "/many-2"))
	g.Expect(completed.Data).To(HaveKeyWithValue("files", released.Data["files"]))
	g.Expect(keep(in).ResourceVersion).To(Equal(completed.ResourceVersion))

	summary.DropTexts(completed)
	g.Expect(kept(completed)).To(BeEmpty())
	g.Expect(completed.Data).To(HaveKeyWithValue("files", released.Data["files"]))
}

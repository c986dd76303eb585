package bootstrap_test

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	. "github.com/onsi/gomega"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/test/teststore"
)

var (
	nodeupDigest = regexp.MustCompile(`NODEUP_HASH_(AMD64|ARM64)=(\w+)`)
	nodeupURLs   = regexp.MustCompile(`NODEUP_URL_A.*`)
	// downloader is the one function of kOps's script that differs between its minors.
	downloader = regexp.MustCompile(`(?s)# Retry .*?\nvalidate-hash\(\)|  chmod \+x nodeup\n\n`)
	// storageAccount is read only by protokube and by nodes that open the store themselves.
	storageAccount = regexp.MustCompile(`export AZURE_STORAGE_ACCOUNT=.*\n`)
	compressed     = regexp.MustCompile(`H4sI[^"]+`)
)

// common is what kOps's minors share of a script. It unpacks the boot configuration, whose
// compressed form depends on the Go that kOps was built with.
func common(script string) string {
	script = storageAccount.ReplaceAllString(downloader.ReplaceAllString(script, ""), "")
	return compressed.ReplaceAllStringFunc(script, func(encoded string) string {
		return string(filter(must(base64.StdEncoding.DecodeString(encoded)), "gzip", "-d"))
	})
}

func TestEveryWorkerGroupOfTheTwoOlderMinors(t *testing.T) {
	t.Parallel()
	for release, want := range map[string]struct{ served, refused int }{"v1.35.0": {81, 1}, "v1.36.0": {89, 0}} {
		var count, refused int
		for _, expected := range must(teststore.Cases(release)) {
			store := must(expected.Lay(t.TempDir()))
			// kOps's tests pretend to be one fixed version, which lags behind the release.
			pretended := string(must(store.Read(teststore.KopsVersion)))
			check(store.Write(teststore.KopsVersion, []byte(release[1:])))
			for _, name := range workerGroups(store) {
				t.Run(release+"/"+expected.Name()+"/"+name, func(t *testing.T) {
					g := NewWithT(t)
					userData := nodeupURLs.ReplaceAllStringFunc(string(must(expected.UserData(name))), func(line string) string {
						return strings.ReplaceAll(line, pretended, release[1:])
					})
					from := bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName}
					for _, match := range nodeupDigest.FindAllStringSubmatch(userData, 2) {
						from.Nodeup = append(from.Nodeup, controlplanev1.Binary{Architecture: strings.ToLower(match[1]), SHA256: match[2]})
					}
					config := spec{InstanceGroup: name, ConfigSource: bootstrapv1.ConfigSourceServed}
					if regexp.MustCompile(`export (HCLOUD_TOKEN|SCW_|OS_)`).MatchString(userData) {
						refused++
						g.Expect(failure(t, from, "", config)).To(beProblem(bootstrapv1.KopsVersionUnsupportedReason, "gossip", "dns: none"))
						return
					}
					count++
					g.Expect(cmp.Diff(common(userData), common(withoutCR(render(t, from, "", config).KopsUserData)))).To(BeEmpty())

					published := parse(must(store.Read(teststore.WorkerConfig(name))))
					delete(published["CAs"].(fields), "kubernetes-ca")
					delete(published, "configStore")
					delete(published, lifecycleHook)
					g.Expect(cmp.Diff(published, unpin(g, render(t, from, "", spec{InstanceGroup: name}).NodeupConfig))).To(BeEmpty())
				})
			}
		}
		NewWithT(t).Expect([]int{count, refused}).To(Equal([]int{want.served, want.refused}), release)
	}
}

func TestEachStoreGetsItsOwnNodeup(t *testing.T) {
	g := NewWithT(t)
	server := releases(t)
	digests := map[string]bool{}
	for version, file := range map[string]string{"1.35.2": "nodeup", "1.36.0": "nodeup", "1.37.1": "nodeup.xz", "1.38.0": "nodeup.xz"} {
		store := cloud(t, "minimal-1.34")
		check(store.Write(teststore.KopsVersion, []byte(version)), store.SetFileRepository(server.URL), store.Set(nodesConfig, fields{"big": int64(1) << 40}, "Unknown"))
		from := bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName}
		node := render(t, from, "", spec{})

		path := "/binaries/kops/" + version + "/linux/arm64/" + file
		g.Expect(node.Configuration.Nodeup).To(ContainElement(And(
			HaveField("URLs", []string{server.URL + path}), HaveField("SHA256", server.Digest(path)), HaveField("XZ", file == "nodeup.xz"))))
		g.Expect(node.Configuration.KopsVersion).To(Equal(version))
		g.Expect(string(node.NodeupConfig)).To(ContainSubstring("Unknown:\n  big: 1099511627776\n"))
		digests[node.Configuration.Digest] = true

		if version == "1.38.0" {
			g.Expect(node.Warnings).To(ConsistOf(HaveField("Reason", bootstrapv1.KopsVersionNewerReason)))
			g.Expect(must(bootstrap.Read(t.Context(), from)).Cluster().Warnings).To(ConsistOf(And(ContainSubstring("1.38.0"), ContainSubstring("1.37.0"))))
		} else {
			g.Expect(node.Warnings).To(BeEmpty())
		}
		if version != "1.37.1" {
			g.Expect(failure(t, from, "1.33.0", spec{})).To(beProblem(bootstrapv1.KopsVersionUnsupportedReason, version, "1.37.0", "ask for v1.34.0-alpha.1"))
		}
	}
	g.Expect(digests).To(HaveLen(4))
}

func TestAKopsOutOfRangeIsRefused(t *testing.T) {
	store := cloud(t, "minimal-1.34")
	for version, fix := range map[string]string{"1.34.1": "newer kops", "1.39.0-alpha.1": "upgrade capkops", "2.37.0": "upgrade capkops"} {
		check(store.Write(teststore.KopsVersion, []byte(version)))
		NewWithT(t).Expect(failure(t, source(store), "", spec{})).To(beProblem(bootstrapv1.KopsVersionUnsupportedReason, version, "1.37.0", fix))
	}
}

func TestNodeupsDigestOutlastsAnOutage(t *testing.T) {
	g := NewWithT(t)
	store, server := cloud(t, "minimal-1.34"), releases(t)
	check(store.SetFileRepository(server.URL + "/outage"))
	from := bootstrap.Source{StateStore: store.URL(), ClusterName: store.ClusterName}
	const path = "/outage/binaries/kops/1.37.0-beta.1/linux/amd64/nodeup.xz"

	server.SetDigest(path, "<html>")
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.DigestUnavailableReason, path+".sha256", "holds something else", "spec.nodeup"))
	server.SetDigest(path, strings.Repeat("AB", 32)+"  nodeup.xz\r")
	want := render(t, from, "", spec{})
	g.Expect(want.Configuration.Nodeup[0].SHA256).To(Equal(strings.Repeat("ab", 32)))

	server.SetDown(true)
	g.Expect(render(t, from, "", spec{})).To(Equal(want))
	check(store.Write(teststore.KopsVersion, []byte("1.37.1")))
	g.Expect(failure(t, from, "", spec{})).To(beProblem(bootstrapv1.DigestUnavailableReason, "1.37.1", "503"))
}

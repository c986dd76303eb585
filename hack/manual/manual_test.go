package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capkops/capkops/internal/test/testenv"
	"github.com/capkops/capkops/internal/test/testmanual"
)

const root = "../.."

func pages(g Gomega) []testmanual.Page {
	all, err := testmanual.Pages(root)
	g.Expect(err).NotTo(HaveOccurred())
	return all
}

// captures returns the first group of each match.
func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestManifestsAreAccepted(t *testing.T) {
	g := NewWithT(t)
	api, err := testenv.StartAPIServer(testenv.Options{Core: true})
	g.Expect(err).NotTo(HaveOccurred())
	defer func() { g.Expect(api.Stop()).To(Succeed()) }()

	var kinds []string
	for _, page := range pages(g) {
		for _, block := range page.Blocks("yaml") {
			// clusterctl's configuration is no manifest. The lab installs from it.
			if strings.HasPrefix(block, "providers:") {
				continue
			}
			for document := range strings.SplitSeq(block, "\n---\n") {
				object := &unstructured.Unstructured{}
				g.Expect(yaml.UnmarshalStrict([]byte(document), object)).To(Succeed(), page.Path)
				object.SetNamespace(corev1.NamespaceDefault)
				g.Expect(api.Client.Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict"))).To(Succeed(), page.Path)
				kinds = append(kinds, object.GetKind())
			}
		}
	}
	g.Expect(kinds).To(ContainElements("KopsConfig", "KopsConfigTemplate", "KopsManagedControlPlane", "KopsMaintenancePolicy", "KopsPackage", "KopsPackageBundle"))
}

func TestLinksLeadSomewhere(t *testing.T) {
	g := NewWithT(t)
	anchors, linked := map[string][]string{}, map[string]bool{}
	for _, page := range pages(g) {
		for _, title := range captures(`(?m)^#+ (.*)$`, page.Prose()) {
			anchor := regexp.MustCompile(`[^-\w ]`).ReplaceAllString(strings.ToLower(title), "")
			anchors[page.Path] = append(anchors[page.Path], strings.ReplaceAll(anchor, " ", "-"))
		}
	}
	for _, page := range pages(g) {
		for _, link := range captures(`\]\(([^):]+)\)`, page.Prose()) {
			file, anchor, hasAnchor := strings.Cut(link, "#")
			target := page.Path
			if file != "" {
				target = filepath.Join(filepath.Dir(page.Path), file)
			}
			g.Expect(target).To(BeAnExistingFile(), "%s links to %s", page.Path, link)
			if hasAnchor {
				g.Expect(anchors[target]).To(ContainElement(anchor), "%s links to %s", page.Path, link)
			}
			linked[target] = linked[target] || filepath.Base(page.Path) == "README.md"
		}
	}
	for path := range anchors {
		g.Expect(linked[path] || filepath.Base(path) == "README.md").To(BeTrue(), "the README does not list %s", path)
	}
}

// source joins the files that match a pattern.
func source(g Gomega, pattern string) string {
	files, err := filepath.Glob(filepath.Join(root, pattern))
	g.Expect(files, err).NotTo(BeEmpty())
	var all strings.Builder
	for _, file := range files {
		content, err := os.ReadFile(file)
		g.Expect(err).NotTo(HaveOccurred())
		all.Write(content)
	}
	return all.String()
}

func TestEveryReasonAndMetricIsInATable(t *testing.T) {
	g := NewWithT(t)
	explained := map[string]bool{}
	for _, row := range captures(`(?m)^(\|.*)$`, source(g, "docs/*.md")+source(g, "docs/reference/*.md")) {
		for _, name := range captures("`(\\w+)`", row) {
			explained[name] = true
		}
	}
	reasons := captures(`\wReason\s+= "(\w+)"`, source(g, "api/*/v1beta1/*.go"))
	metrics := captures(`"(capkops_\w+)"`, source(g, "controllers/internal/metrics/*.go"))
	g.Expect(reasons).NotTo(BeEmpty())
	g.Expect(captures(`(capkops_\w+?)(?:_bucket)?\b`, source(g, "config/prometheus/alerts.yaml"))).To(HaveEach(BeElementOf(metrics)))
	for _, name := range append(reasons, metrics...) {
		g.Expect(explained[name]).To(BeTrue(), "no table in docs/ has %s", name)
	}
}

func TestCIRunsTheREADMEsTargets(t *testing.T) {
	g := NewWithT(t)
	run := strings.Fields(strings.Join(captures(`(?m)\bmake (.*)$`, source(g, ".ci/run")+source(g, "e2e/scripts/stage.sh")), " "))
	targets := captures("(?m)^make ([-\\w]+)", source(g, "README.md"))
	g.Expect(targets).NotTo(BeEmpty())
	for _, target := range targets {
		g.Expect(run).To(ContainElement(target))
	}
}

package protocol

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/api/node"
)

var (
	key       = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))
	otherKey  = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, ed25519.SeedSize))
	trusted   = []ed25519.PublicKey{key.Public().(ed25519.PublicKey)}
	reportKey = []byte("report key")

	examplePlan = node.Plan{
		Format: 1, NodeName: "worker", NodeUID: "0b1c", Sequence: 7, Run: "run-1", Step: node.StepApply,
		StartBy: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC),
		Body:    node.BodyReference{Namespace: "kube-system", Name: "body", SHA256: "ab12"},
	}
	exampleReport = node.Report{Format: 1, Run: "run-1", Sequence: 7, State: node.StateRolledBack, Reason: "why"}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func signRaw(payload []byte) string {
	return join(payload, ed25519.Sign(key, slices.Concat([]byte(planDomain), payload)))
}

// Agents in the field read and write these bytes. The files are never remade: a new format gets new ones.
func TestFormat1(t *testing.T) {
	g := NewWithT(t)
	golden := func(name string) string {
		return strings.TrimSpace(string(must(os.ReadFile("testdata/format1/" + name))))
	}
	g.Expect(Sign(examplePlan, key)).To(Equal(golden("plan")))
	g.Expect(Verify(golden("plan"), trusted)).To(Equal(examplePlan))
	g.Expect(SealReport(exampleReport, reportKey)).To(Equal(golden("report")))
	g.Expect(OpenReport(golden("report"), reportKey)).To(Equal(exampleReport))

	for name, value := range map[string]any{"body.json": &node.Body{}, "settings.json": &node.AgentSettings{}} {
		g.Expect(json.Unmarshal([]byte(golden(name)), value)).To(Succeed())
		g.Expect(json.Marshal(value)).To(MatchJSON(golden(name)), name)
	}
}

func TestVerify(t *testing.T) {
	g := NewWithT(t)
	sealed := must(Sign(examplePlan, key))
	g.Expect(Verify(sealed, []ed25519.PublicKey{nil, {1}, otherKey.Public().(ed25519.PublicKey), trusted[0]})).To(Equal(examplePlan))
	g.Expect(Verify(signRaw([]byte(`{"format":1,"run":"r","later":true}`)), trusted)).To(HaveField("Run", "r"))

	g.Expect(Verify(sealed, nil)).Error().To(MatchError(ContainSubstring("does not trust")))
	payload := must(json.Marshal(examplePlan))
	for bad, cause := range map[string]string{
		"":                                "not signed",
		string(payload):                   "not signed",
		join(payload, nil):                "altered",
		must(Sign(examplePlan, otherKey)): "does not trust",
		join(payload, ed25519.Sign(key, payload)): "altered",
		signRaw([]byte(`[`)):                      "decoding",
		signRaw([]byte(`{"format":2}`)):           "has format 2",
	} {
		g.Expect(Verify(bad, trusted)).Error().To(MatchError(ContainSubstring(cause)), bad)
	}
}

func TestAnyAlteredByteIsRefused(t *testing.T) {
	g := NewWithT(t)
	alter := func(sealed string, i int) string { return sealed[:i] + string(sealed[i]^1) + sealed[i+1:] }
	sealed := must(Sign(examplePlan, key))
	for i := range sealed {
		g.Expect(Verify(alter(sealed, i), trusted)).Error().To(HaveOccurred())
	}
	sealed = must(SealReport(exampleReport, reportKey))
	for i := range sealed {
		g.Expect(OpenReport(alter(sealed, i), reportKey)).Error().To(HaveOccurred())
	}
}

func TestReportNeedsItsRunsKey(t *testing.T) {
	g := NewWithT(t)
	g.Expect(OpenReport(must(SealReport(exampleReport, reportKey)), []byte("another"))).Error().To(HaveOccurred())
	g.Expect(OpenReport(must(SealReport(exampleReport, nil)), nil)).Error().To(HaveOccurred())
}

// FuzzVerify gives its input as an annotation, and then signed, so that it reaches the decoder too.
func FuzzVerify(f *testing.F) {
	for _, seed := range []string{
		"", ".", "a.b.c", must(Sign(examplePlan, key)), must(Sign(examplePlan, otherKey)), must(SealReport(exampleReport, reportKey)),
		string(must(json.Marshal(examplePlan))), `{"format":1,"sequence":-1}`, `{"format":1,"startBy":"soon"}`, "null",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		if p, err := Verify(input, trusted); err == nil && p != examplePlan {
			t.Fatalf("accepted a plan that nobody signed: %+v", p)
		}
		if r, err := OpenReport(input, reportKey); err == nil && r != exampleReport {
			t.Fatalf("accepted a report that nobody sealed: %+v", r)
		}
		p, err := Verify(signRaw([]byte(input)), trusted)
		if (err == nil) != (p.Format == node.Format) || (err != nil && p != node.Plan{}) {
			t.Fatalf("returned %+v with the error %v", p, err)
		}
	})
}

package yamlinput_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"

	"github.com/capkops/capkops/internal/test/teststore"
	"github.com/capkops/capkops/internal/yamlinput"
)

func nested(depth int, inner string) string {
	return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
}

func allocated(call func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	call()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func firstError(text []byte) error {
	for _, err := range yamlinput.Documents(text) {
		if err != nil {
			return err
		}
	}
	return nil
}

func TestWhatExpandsTooFarIsRefusedBeforeItDoes(t *testing.T) {
	long := strings.Repeat("x", 80_000)
	levels := "l0: &l0 x\n"
	for i := range 70 {
		levels += fmt.Sprintf("l%d: &l%[1]d [*l%d, *l%[2]d]\n", i+1, i)
	}
	tags := "%TAG ! " + long + "\n--- [" + strings.Repeat("!a x, ", 800) + "]"
	wideTags, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(tags)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())

	for name, text := range map[string]string{
		"aliases of a string":          teststore.ManyAliases(),
		"aliases as keys":              "[&a " + long + strings.Repeat(", {*a : 1}", 800) + "]",
		"merged maps":                  "[&a {k: " + long + "}" + strings.Repeat(", {<<: *a}", 800) + "]",
		"aliases of aliases":           levels,
		"an anchor that holds itself":  "&a [*a]",
		"deep lists":                   teststore.DeepLists(),
		"deep lists without brackets":  strings.Repeat("- ", 4000) + "x",
		"a long string that lies deep": nested(500, strings.Repeat(long, 5)),
		"an alias that lies deep":      "[&a " + long + ", " + nested(500, "*a, *a, *a, *a, *a") + "]",
		"many short values":            "{" + strings.Repeat("a,", 600_000) + "}",
		"a long tag prefix":            tags,
		"a long tag prefix in UTF-16":  wideTags,
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			content := []byte(text)
			g.Expect(allocated(func() { err = yamlinput.Check(content) })).To(BeNumerically("<", 16<<20))
			g.Expect(err).To(MatchError(yamlinput.ErrTooLarge))
		})
	}
}

func TestEveryDecoderHasTheLimit(t *testing.T) {
	kubeconfig := "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: 'https://127.0.0.1'}}]\n"
	for name, decode := range map[string]func([]byte) error{
		"Unmarshal":  func(text []byte) error { return yamlinput.Unmarshal(text, &struct{}{}) },
		"ToJSON":     func(text []byte) error { _, err := yamlinput.ToJSON(text); return err },
		"Kubeconfig": func(text []byte) error { _, err := yamlinput.Kubeconfig(text); return err },
		"RESTConfig": func(text []byte) error { _, err := yamlinput.RESTConfig(text); return err },
		"Documents":  firstError,
	} {
		g := NewWithT(t)
		g.Expect(decode([]byte(kubeconfig))).To(Succeed(), name)
		g.Expect(decode([]byte(kubeconfig+teststore.ManyAliases()))).To(MatchError(yamlinput.ErrTooLarge), name)
	}
}

func TestTheLimitIsOnAllDocumentsOfAFile(t *testing.T) {
	g := NewWithT(t)
	document := "---\n" + nested(1000, "") + "\n"
	g.Expect(firstError([]byte(strings.Repeat(document, 9)))).To(Succeed())
	g.Expect(firstError([]byte(strings.Repeat(document, 11)))).To(MatchError(yamlinput.ErrTooLarge))
}

func TestTheLimitIs16MiB(t *testing.T) {
	g := NewWithT(t)
	copies := func(n int) []byte {
		return []byte("[&a " + strings.Repeat("x", 64<<10) + strings.Repeat(", *a", n-1) + "]")
	}
	g.Expect(yamlinput.Check(copies(255))).To(Succeed())
	g.Expect(yamlinput.Check(copies(256))).To(MatchError(yamlinput.ErrTooLarge))
}

func TestOrdinaryYAMLIsDecoded(t *testing.T) {
	g := NewWithT(t)
	g.Expect(yamlinput.ToJSON([]byte("a: &a {b: 1}\nc: {<<: *a, d: '%TAG ! x'}\n"))).To(MatchJSON(`{"a": {"b": 1}, "c": {"b": 1, "d": "%TAG ! x"}}`))
	g.Expect(yamlinput.ToJSON(nil)).To(MatchJSON("null"))

	// YAML in a file's content is text to capkops.
	var file struct{ Content string }
	g.Expect(yamlinput.Unmarshal([]byte("content: |\n  "+teststore.ManyAliases()), &file)).To(Succeed())
	g.Expect(file.Content).To(Equal(teststore.ManyAliases()))
}

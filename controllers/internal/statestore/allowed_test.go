package statestore

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestAllowed(t *testing.T) {
	g := NewWithT(t)
	allowed, err := ParseAllowed([]string{"", " s3://open/ ", "s3://shared/one.example.com", "red=s3://teams/red"})
	g.Expect(err).NotTo(HaveOccurred())
	for _, c := range []struct {
		namespace, store, cluster string
		want                      bool
	}{
		{"any", "s3://open", "a", true},
		{"any", "s3://open/below", "a", true},
		{"any", "s3://opener", "a", false},
		{"any", "gs://open", "a", false},
		{"any", "s3://shared", "one.example.com", true},
		{"any", "s3://shared", "one.example.com.au", false},
		{"red", "s3://teams/red", "a", true},
		{"blue", "s3://teams/red", "a", false},
		{"any", "file:///", "a", false},
	} {
		g.Expect(allowed.permits(c.namespace, c.store, c.cluster)).To(Equal(c.want), "%+v", c)
	}
	_, err = ParseAllowed([]string{"s3://open/../other"})
	g.Expect(err).To(MatchError(ContainSubstring("NAMESPACE=URL")))
}

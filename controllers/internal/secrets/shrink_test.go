package secrets

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestAShrunkenSecretStillComparesAndCannotBeStored(t *testing.T) {
	g := NewWithT(t)
	data := map[string][]byte{"value": []byte("user data")}
	secret := &corev1.Secret{Data: data}
	for range 3 {
		g.Expect(Holds(secret, data)).To(BeTrue())
		g.Expect(Holds(secret, map[string][]byte{"value": []byte("other data")})).To(BeFalse())
		g.Expect(Holds(secret, map[string][]byte{"other": data["value"]})).To(BeFalse())
		Shrink(secret)
	}
	g.Expect(secret.Data).NotTo(ContainElement(data["value"]))
	for key := range secret.Data {
		g.Expect(validation.IsConfigMapKey(key)).NotTo(BeEmpty())
	}
}

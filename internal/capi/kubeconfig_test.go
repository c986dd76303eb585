package capi

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/test/teststore"
)

func TestAKubeconfigThatExpandsTooFarIsRefused(t *testing.T) {
	_, err := RESTConfig([]byte(teststore.ManyAliases()))
	NewWithT(t).Expect(err).To(MatchError(ContainSubstring("more than 16 MiB through aliases")))
}

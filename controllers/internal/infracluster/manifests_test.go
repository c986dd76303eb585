package infracluster_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capkops/capkops/internal/test/teststore"
)

func TestGeneratedManifestsPassADryRun(t *testing.T) {
	f := withProviders(t)
	for _, name := range []string{"complex", "minimal-ipv6", "minimal-longclustername", "privatecilium", "minimal_gce_ilb_longclustername"} {
		store, err := teststore.Cloud(t.TempDir(), name)
		f.Expect(err).NotTo(HaveOccurred())
		f.generate(store).dryRun()
	}

	// kOps's tests have no cluster with these.
	for name, settings := range map[string]map[string]any{
		"minimal-1.34": {"maxPrice": "0.1", "tenancy": "dedicated", "rootVolumeEncryption": true, "rootVolumeEncryptionKey": "alias/disks"},
		"minimal_gce":  {"gcpProvisioningModel": "SPOT", "guestAccelerators": []any{map[string]any{"acceleratorType": "nvidia-l4", "acceleratorCount": int64(1)}}},
	} {
		store, err := teststore.Cloud(t.TempDir(), name)
		f.Expect(err).NotTo(HaveOccurred())
		for field, value := range settings {
			f.Expect(store.Set("instancegroup/nodes", value, "spec", field)).To(Succeed())
		}
		f.generate(store).dryRun()
	}

	f.objects[0].Object["spec"].(map[string]any)["unknown"] = true
	f.Expect(api.Client.Create(f.ctx, f.objects[0], strict)).To(MatchError(ContainSubstring("unknown field")), "a dry run must be able to fail")
}

package store

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/onsi/gomega"
	"k8s.io/kops/util/pkg/vfs"
)

// container lists as kOps's Azure path does, whose endpoint cannot be moved to loopback.
type container struct {
	*vfs.AzureBlobPath
	client *azblob.Client
}

func (c container) ReadTree(ctx context.Context) ([]vfs.Path, error) {
	_, err := c.client.NewListBlobsFlatPager("state", nil).NextPage(ctx)
	return nil, err
}

func TestAMissingAzureContainerIsAMissingBucket(t *testing.T) {
	g := gomega.NewWithT(t)
	list := func(status int, code string) error {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Ms-Error-Code", code)
			w.WriteHeader(status)
		}))
		defer server.Close()
		client, err := azblob.NewClientWithNoCredential(server.URL, nil)
		g.Expect(err).NotTo(gomega.HaveOccurred())
		_, err = (&Store{URL: "azureblob://account/state", backend: kopsVFS{container{client: client}}}).Clusters(t.Context())
		return err
	}
	g.Expect(list(http.StatusNotFound, "ContainerNotFound")).To(gomega.MatchError(ErrNoBucket))
	g.Expect(list(http.StatusForbidden, "AuthorizationPermissionMismatch")).To(gomega.MatchError(gomega.ContainSubstring("access is denied")))
}

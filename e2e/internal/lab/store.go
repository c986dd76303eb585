package lab

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"k8s.io/klog/v2"
)

var kopsEnvironment = []string{
	"KOPS_STATE_STORE=" + StateStore,
	"KOPS_CLUSTER_NAME=" + KopsClusterName,
	"KOPS_FEATURE_FLAGS=Metal",
	"KOPS_BASE_URL=" + FilesURL + "/" + kopsPath,
	"S3_ENDPOINT=" + S3Endpoint,
	"S3_REGION=us-east-1",
	"S3_ACCESS_KEY_ID=" + S3AccessKeyID,
	"S3_SECRET_ACCESS_KEY=" + S3SecretAccessKey,
}

// Kops runs the real kops on the lab's store and cluster, and returns its standard output.
func Kops(ctx context.Context, args ...string) (string, error) {
	env := append([]string{"KUBECONFIG=" + workloadDir + "/kops.kubeconfig"}, kopsEnvironment...)
	return invocation{command: append([]string{"kops"}, args...), env: env}.run(ctx)
}

func createStore(ctx context.Context) error {
	if err := publishReleases(); err != nil {
		return err
	}
	if err := startService(ctx, "servers", nil, "lab-services", "serve"); err != nil {
		return err
	}
	if err := waitForPort(ctx, "9000"); err != nil {
		return err
	}
	// With Calico, nodeup leaves the CNI plugins to an add-on. The lab applies none: its hosts have their own.
	_, err := Kops(ctx, "create", "cluster", "--name", KopsClusterName, "--cloud=metal", "--zones=main",
		"--networking=calico", "--channel=none", "--kubernetes-version="+ReleaseURL+"/"+KubernetesVersion,
		"--set=spec.api.publicName="+Address, "--set=spec.ntp.managed=false", "--set=spec.updatePolicy=external",
		"--set=spec.kubeProxy.enabled=false", "--set=spec.containerd.skipInstall=true", "--set=spec.kubelet.failSwapOn=false",
		"--set=spec.kubelet.evictionHard=memory.available<100Mi", "--set=spec.kubelet.imageGCHighThresholdPercent=100")
	if err != nil {
		return err
	}
	_, err = Kops(ctx, "update", "cluster", "--yes")
	return err
}

func waitForPort(ctx context.Context, port string) error {
	return until(ctx, "a server on port "+port, func() error {
		connection, err := net.Dial("tcp", net.JoinHostPort(Address, port))
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// ReadStore returns an object of the cluster's folder in the store.
func ReadStore(ctx context.Context, path string) ([]byte, error) {
	store := s3.New(s3.Options{
		BaseEndpoint: new(S3Endpoint), Region: "us-east-1", UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(S3AccessKeyID, S3SecretAccessKey, ""),
	})
	object, err := store.GetObject(ctx, &s3.GetObjectInput{Bucket: new(bucket), Key: new(KopsClusterName + "/" + path)})
	if err != nil {
		return nil, fmt.Errorf("reading %s from the store: %w", path, err)
	}
	defer object.Body.Close()
	return io.ReadAll(object.Body)
}

// Serve runs the file server and the S3 server, whose objects are in memory, until one fails.
func Serve() error {
	backend := s3mem.New()
	if err := backend.CreateBucket(bucket); err != nil {
		return err
	}
	store, files := gofakes3.New(backend).Server(), http.FileServer(http.Dir(filesDir))

	failed := make(chan error)
	serve := func(port string, handler http.HandlerFunc) {
		failed <- http.ListenAndServe(net.JoinHostPort(Address, port), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			klog.InfoS("Request", "from", r.RemoteAddr, "port", port, "method", r.Method, "path", r.URL.Path)
			handler(w, r)
		}))
	}
	go serve("8080", files.ServeHTTP)
	go serve("9000", func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), "Credential="+S3AccessKeyID+"/") {
			http.Error(w, "<Error><Code>InvalidAccessKeyId</Code></Error>", http.StatusForbidden)
			return
		}
		store.ServeHTTP(w, r)
	})
	return <-failed
}

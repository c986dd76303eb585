package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"k8s.io/klog/v2"
)

var s3Environment = []string{
	"S3_ENDPOINT=" + S3Endpoint,
	"S3_REGION=" + Region,
	"S3_ACCESS_KEY_ID=" + S3AccessKeyID,
	"S3_SECRET_ACCESS_KEY=" + S3SecretAccessKey,
}

// hostSettings are the flags of kops create cluster that the lab's hosts need on any cloud.
var hostSettings = []string{
	"--set=spec.ntp.managed=false", "--set=spec.updatePolicy=external",
	"--set=spec.kubelet.failSwapOn=false", "--set=spec.kubelet.evictionHard=memory.available<100Mi",
	"--set=spec.kubelet.imageGCHighThresholdPercent=100",
}

// KopsCluster is a cluster in one of the lab's stores.
type KopsCluster struct {
	Name   string
	bucket string
	// cloud is the environment in which kops and kops-controller reach the cluster's cloud.
	cloud []string
}

var metal = KopsCluster{
	Name: KopsClusterName, bucket: bucket,
	cloud: []string{"KOPS_FEATURE_FLAGS=Metal", "KOPS_BASE_URL=" + FilesURL + "/" + kopsPath},
}

func (k KopsCluster) onAWS() bool { return k.bucket == awsBucket }

func (k KopsCluster) environment() []string {
	return slices.Concat([]string{"KOPS_STATE_STORE=s3://" + k.bucket, "KOPS_CLUSTER_NAME=" + k.Name}, s3Environment, k.cloud)
}

// Kops runs the real kops on the cluster, and returns its standard output.
func (k KopsCluster) Kops(ctx context.Context, args ...string) (string, error) {
	return k.kops(args...).run(ctx)
}

func (k KopsCluster) kops(args ...string) invocation {
	return asUser(append([]string{"kops"}, args...)...).with(append(k.environment(), "KUBECONFIG="+workloadDir+"/kops.kubeconfig")...)
}

// Kops runs the real kops on the bare-metal cluster, and returns its standard output.
func Kops(ctx context.Context, args ...string) (string, error) {
	return metal.Kops(ctx, args...)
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
	_, err := Kops(ctx, append([]string{
		"create", "cluster", "--name", KopsClusterName, "--cloud=metal", "--zones=main",
		"--networking=calico", "--channel=none", "--kubernetes-version=" + ReleaseURL + "/" + KubernetesVersion,
		"--set=spec.api.publicName=" + Address,
		// The size of the connection table is the machine's to set.
		"--set=spec.kubeProxy.conntrackMaxPerCore=0",
	}, hostSettings...)...)
	if err != nil {
		return err
	}
	return NewRuntime.Use(ctx, containerdSettings)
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

var storeClient = s3.New(s3.Options{
	BaseEndpoint: new(S3Endpoint), Region: Region, UsePathStyle: true,
	Credentials: credentials.NewStaticCredentialsProvider(S3AccessKeyID, S3SecretAccessKey, ""),
})

// StoreDigests returns the digest of each of the cluster's objects in the store.
func (k KopsCluster) StoreDigests(ctx context.Context) (map[string]string, error) {
	listing, err := storeClient.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &k.bucket, Prefix: new(k.Name + "/")})
	if err != nil {
		return nil, fmt.Errorf("listing the store: %w", err)
	}
	digests := map[string]string{}
	for _, object := range listing.Contents {
		digests[*object.Key] = *object.ETag
	}
	return digests, nil
}

// read returns an object of the cluster's directory in the store.
func (k KopsCluster) read(ctx context.Context, path string) ([]byte, error) {
	object, err := storeClient.GetObject(ctx, &s3.GetObjectInput{Bucket: &k.bucket, Key: new(k.Name + "/" + path)})
	if err != nil {
		return nil, fmt.Errorf("reading %s from the store: %w", path, err)
	}
	defer object.Body.Close()
	return io.ReadAll(object.Body)
}

// Serve runs the file server and the S3 server, whose objects are in memory, until one fails.
func Serve() error {
	backend := s3mem.New()
	if err := errors.Join(backend.CreateBucket(bucket), backend.CreateBucket(awsBucket)); err != nil {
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

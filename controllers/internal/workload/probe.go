package workload

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// ControlPlane is what a cluster's API server says of itself.
type ControlPlane struct {
	// Versions are the Kubernetes versions that it runs, lowest first.
	Versions []string
	// Certificate is the one that it served.
	Certificate *x509.Certificate
}

// Probe asks the API server that the kubeconfig names.
func Probe(ctx context.Context, kubeconfig []byte) (ControlPlane, error) {
	var found ControlPlane
	config, err := RESTConfig(kubeconfig)
	if err != nil {
		return found, err
	}
	config.UserAgent = userAgent
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return certificateNoter{next, &found} })
	found.Versions, err = versions(ctx, config)
	return found, err
}

type certificateNoter struct {
	next  http.RoundTripper
	found *ControlPlane
}

func (n certificateNoter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := n.next.RoundTrip(request)
	if err == nil && response.TLS != nil && len(response.TLS.PeerCertificates) > 0 {
		n.found.Certificate = response.TLS.PeerCertificates[0]
	}
	return response, err
}

// versions counts the control-plane Nodes too, since a request reaches only one API server.
func versions(ctx context.Context, config *rest.Config) ([]string, error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	body, err := core.RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.Host, steady(err))
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return nil, fmt.Errorf("%s does not answer as an API server does", config.Host)
	}
	nodes, err := core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: "node-role.kubernetes.io/control-plane", ResourceVersion: "0"})
	if err != nil {
		return nil, fmt.Errorf("%s: listing Nodes: %w", config.Host, steady(err))
	}
	reported := []string{info.GitVersion}
	for _, node := range nodes.Items {
		if node.Status.NodeInfo.KubeletVersion != "" {
			reported = append(reported, node.Status.NodeInfo.KubeletVersion)
		}
	}
	return releases(reported)
}

// releases drops vendors' suffixes, which would sort a version below the release that it is.
func releases(reported []string) ([]string, error) {
	var parsed []semver.Version
	for _, text := range reported {
		v, err := semver.ParseTolerant(text)
		if err != nil {
			return nil, fmt.Errorf("the control plane reports %.64q, which is not a version", text)
		}
		parsed = append(parsed, semver.Version{Major: v.Major, Minor: v.Minor, Patch: v.Patch})
	}
	semver.Sort(parsed)
	var versions []string
	for _, v := range parsed {
		versions = append(versions, "v"+v.String())
	}
	return slices.Compact(versions), nil
}

// steady strips local ports and the like from a network error, so that status does not churn.
func steady(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("the name %s does not resolve", dns.Name)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	return err
}

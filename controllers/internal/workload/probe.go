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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/protocol"
)

// ControlPlane is what a cluster's API server says of itself.
type ControlPlane struct {
	// Versions are the Kubernetes versions that it runs, lowest first.
	Versions []string
	// Certificate is the one that it served.
	Certificate *x509.Certificate
	// ClientCAs are the fingerprints of every CA that one of its API servers has ever accepted
	// clients of. It is empty if the kubeconfig may not read that.
	ClientCAs []string
}

// Probe asks the API server that the kubeconfig names.
func Probe(ctx context.Context, kubeconfig []byte) (ControlPlane, error) {
	var found ControlPlane
	config, err := capi.RESTConfig(kubeconfig)
	if err != nil {
		return found, err
	}
	config.UserAgent = userAgent
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return certificateNoter{next, &found} })
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return found, err
	}
	if found.Versions, err = versions(ctx, core); apierrors.IsUnauthorized(err) {
		return found, fmt.Errorf("%s rejects the kubeconfig's credentials, as it does when their CA is not trusted", config.Host)
	} else if err != nil {
		return found, fmt.Errorf("%s: %w", config.Host, Steady(err))
	}
	published, err := core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, "extension-apiserver-authentication", metav1.GetOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return found, nil
	} else if err != nil {
		return found, fmt.Errorf("%s: %w", config.Host, Steady(err))
	}
	found.ClientCAs = protocol.CAFingerprints([]byte(published.Data["client-ca-file"]))
	return found, nil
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
func versions(ctx context.Context, core *corev1client.CoreV1Client) ([]string, error) {
	body, err := core.RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var info version.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return nil, errors.New("it does not answer as an API server does")
	}
	reported := []string{info.GitVersion}
	for _, role := range []string{"control-plane", "api-server"} {
		nodes, err := core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: "node-role.kubernetes.io/" + role, ResourceVersion: "0"})
		if err != nil {
			return nil, fmt.Errorf("listing Nodes: %w", err)
		}
		for _, node := range nodes.Items {
			if node.Status.NodeInfo.KubeletVersion != "" {
				reported = append(reported, node.Status.NodeInfo.KubeletVersion)
			}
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

// Steady strips local ports and the like from a network error, so that status does not churn.
func Steady(err error) error {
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

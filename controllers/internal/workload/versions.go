package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"

	"github.com/blang/semver/v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Versions returns the Kubernetes versions that a control plane runs, lowest first. One request
// reaches only one of its API servers, so the control-plane Nodes are counted too.
func Versions(ctx context.Context, kubeconfig []byte) ([]string, error) {
	config, err := RESTConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	config.UserAgent = userAgent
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

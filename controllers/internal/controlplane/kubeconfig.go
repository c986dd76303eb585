package controlplane

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/controllers/internal/secrets"
	"github.com/capkops/capkops/internal/capi"
	"github.com/capkops/capkops/internal/problem"
)

const (
	// issuedForAnnotation marks a kubeconfig as the manager's, and holds a digest of what went into it.
	issuedForAnnotation = node.Prefix + "issued-for"
	// clockSkew backdates certificates, for an API server whose clock is behind.
	clockSkew = 5 * time.Minute
	userName  = "capkops"
)

func (r *Reconciler) reconcileKubeconfig(ctx context.Context, s *scope) error {
	key := client.ObjectKey{Namespace: s.cluster.Namespace, Name: secret.Name(s.cluster.Name, secret.Kubeconfig)}
	existing, err := r.Secrets.Get(ctx, key)
	if err != nil {
		return err
	}
	reason := controlplanev1.KubeconfigGeneratedReason
	if existing != nil && !s.owner().MayClaim(existing, issuedForAnnotation) {
		reason = controlplanev1.KubeconfigSuppliedReason
		err = useSupplied(s, existing)
	} else {
		err = r.keepGenerated(ctx, s, key.Name, existing)
	}
	if p := problem.From(err); p != nil {
		r.markProblem(s, controlplanev1.KubeconfigReadyCondition, p)
		return nil
	} else if err != nil {
		return err
	}
	markTrue(s, controlplanev1.KubeconfigReadyCondition, reason, "")
	return nil
}

func useSupplied(s *scope, supplied *corev1.Secret) error {
	kubeconfig := supplied.Data[secret.KubeconfigDataName]
	config, err := capi.RESTConfig(kubeconfig)
	if err != nil {
		return problem.New(controlplanev1.KubeconfigInvalidReason,
			"%q in Secret %s cannot be used, because %v: supply a self-contained kubeconfig, or delete the Secret to have one made",
			secret.KubeconfigDataName, supplied.Name, err)
	}
	if supplied.Labels[clusterv1.ClusterNameLabel] != s.cluster.Name {
		return problem.New(controlplanev1.KubeconfigInvalidReason,
			"Cluster API cannot see Secret %s: label it %s=%s", supplied.Name, clusterv1.ClusterNameLabel, s.cluster.Name)
	}
	if endpoint := &s.controlPlane.Spec.ControlPlaneEndpoint; endpoint.Host == "" && s.view != nil {
		*endpoint = endpointOf(config.Host)
	}
	s.kubeconfig = kubeconfig
	return nil
}

func endpointOf(server string) clusterv1.APIEndpoint {
	parsed, err := url.Parse(server)
	if err != nil || parsed.Hostname() == "" {
		return clusterv1.APIEndpoint{}
	}
	port, err := strconv.ParseUint(parsed.Port(), 10, 16)
	if err != nil {
		port = 443
	}
	return clusterv1.APIEndpoint{Host: parsed.Hostname(), Port: int32(port)}
}

func fillEndpoint(s *scope) {
	endpoint := &s.controlPlane.Spec.ControlPlaneEndpoint
	switch {
	case endpoint.Host != "":
	case s.cluster.Spec.ControlPlaneEndpoint.Host != "":
		*endpoint = s.cluster.Spec.ControlPlaneEndpoint
	case s.view != nil && s.view.Cluster.APIHost != "":
		*endpoint = clusterv1.APIEndpoint{Host: s.view.Cluster.APIHost, Port: s.view.Cluster.APIPort}
	}
	if endpoint.Host != "" && endpoint.Port == 0 {
		endpoint.Port = 443
	}
}

// keepGenerated renews from the last good view while the store is down: were the kubeconfig to
// expire, Cluster API would lose sight of every Machine.
func (r *Reconciler) keepGenerated(ctx context.Context, s *scope, name string, existing *corev1.Secret) error {
	now := r.Clock.Now()
	var remaining time.Duration
	if existing != nil {
		remaining = expiry(existing.Data[secret.KubeconfigDataName]).Sub(now)
	}
	var content secrets.Content
	switch {
	case s.view == nil && remaining <= 0:
		return s.storeErr
	case s.view == nil:
	case !s.controlPlane.Spec.ControlPlaneEndpoint.IsValid():
		return problem.New(controlplanev1.EndpointUnknownReason,
			"the store does not say where the API server is, as with dns: none behind a load balancer: set spec.controlPlaneEndpoint, and spec.apiAddresses for the nodes")
	case remaining > 0 && r.wouldBeLockedOut(s, existing):
	case remaining < r.KubeconfigLifetime*2/3 || existing.Annotations[issuedForAnnotation] != issuedFor(s):
		kubeconfig, err := generate(s, now.Add(-clockSkew), now.Add(r.KubeconfigLifetime))
		if err != nil {
			return problem.New(controlplanev1.KubeconfigInvalidReason, "no kubeconfig can be made, so supply one in Secret %s: %v", name, err)
		}
		content = secrets.Content{
			Annotations: map[string]string{issuedForAnnotation: issuedFor(s)},
			Data:        map[string][]byte{secret.KubeconfigDataName: kubeconfig},
		}
	}

	var err error
	if existing == nil {
		existing, err = r.Secrets.Create(ctx, s.owner(), name, content)
	} else {
		_, err = r.Secrets.Update(ctx, s.owner(), existing, content)
	}
	if err != nil {
		return err
	}
	s.kubeconfig = existing.Data[secret.KubeconfigDataName]
	return nil
}

// wouldBeLockedOut keeps a working kubeconfig when a CA is promoted before the control plane trusts it.
func (r *Reconciler) wouldBeLockedOut(s *scope, existing *corev1.Secret) bool {
	kubeconfig, key := existing.Data[secret.KubeconfigDataName], client.ObjectKeyFromObject(s.controlPlane)
	r.probes.Track(r.background, key, kubeconfig)
	probe, ca := r.probes.Get(key, kubeconfig), s.view.Cluster.CA
	accepted := keypairsOf(ca).IDs(probe.Value.ClientCAs)
	return probe.Pending() || probe.Err == nil && len(accepted) > 0 && !slices.Contains(accepted, ca.Applied)
}

func issuedFor(s *scope) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(s.view.Snapshot.Digest()+" "+s.controlPlane.Spec.ControlPlaneEndpoint.String())))
}

// expiry is the zero time for a kubeconfig without a readable certificate.
func expiry(kubeconfig []byte) time.Time {
	config, err := capi.RESTConfig(kubeconfig)
	if err != nil {
		return time.Time{}
	}
	certificates, err := cert.ParseCertsPEM(config.CertData)
	if err != nil {
		return time.Time{}
	}
	return certificates[0].NotAfter
}

func generate(s *scope, notBefore, notAfter time.Time) ([]byte, error) {
	certificate, key, err := s.view.Snapshot.IssueClientCertificate(userName, []string{"system:masters"}, notBefore, notAfter)
	if err != nil {
		return nil, err
	}
	name := s.cluster.Name
	return clientcmd.Write(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: certificate, ClientKeyData: key}},
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server:                   "https://" + s.controlPlane.Spec.ControlPlaneEndpoint.String(),
			TLSServerName:            s.view.Cluster.TLSServerName,
			CertificateAuthorityData: s.view.Cluster.CACertificates,
		}},
	})
}

// Package inventory finds out what is installed on a host and when its certificates expire.
package inventory

import (
	"context"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/journal"
	"github.com/capkops/capkops/internal/version"
	"github.com/capkops/capkops/internal/yamlinput"
)

// unknown is the version of a binary that is there but will not say.
const unknown = "unknown"

// nodeup has no version flag, but prints its version before it reads its flags.
const nodeupFlag = "--help"

var versionPattern = regexp.MustCompile(`\s(v?\d+\.\d+\S*)`)

// Inventory asks each binary for its version once, and again when its file changes.
type Inventory struct {
	Host  host.Host
	known map[string]answer
}

type answer struct {
	file    fs.FileInfo
	version string
}

// Annotations returns the component and certificate annotations that are true now.
func (i *Inventory) Annotations(ctx context.Context) map[string]string {
	annotations := map[string]string{node.ComponentAnnotationPrefix + "agent": version.Version}
	for _, component := range []struct {
		name, flag string
		paths      []string
	}{
		{"kubelet", "--version", host.InBinDirs("kubelet")},
		{"containerd", "--version", []string{"/usr/bin/containerd", "/usr/local/bin/containerd"}},
		{"runc", "--version", []string{"/usr/sbin/runc", "/usr/bin/runc", "/usr/local/sbin/runc"}},
		{"nodeup", nodeupFlag, []string{i.Host.Nodeup()}},
	} {
		if paths := i.Host.Glob(component.paths...); len(paths) > 0 {
			annotations[node.ComponentAnnotationPrefix+component.name] = i.version(ctx, paths[0], component.flag)
		}
	}
	if authorities := i.authorities(); authorities != "" {
		annotations[node.AuthoritiesAnnotation] = authorities
	}
	packages, _ := journal.ReadPackages(i.Host.Disk) // The next change of packages reports a damaged list.
	for name, p := range packages {
		annotations[node.ComponentAnnotationPrefix+name] = p.Version
	}
	if expiries := i.expiries(); len(expiries) > 0 {
		annotations[node.CertificatesExpireAnnotation] = slices.MinFunc(expiries, time.Time.Compare).UTC().Format(time.RFC3339)
	}
	return annotations
}

// KopsVersion returns that of the host's nodeup.
func (i *Inventory) KopsVersion(ctx context.Context) (version string, known bool) {
	version = i.version(ctx, i.Host.Nodeup(), nodeupFlag)
	return version, version != unknown
}

func (i *Inventory) version(ctx context.Context, path, flag string) string {
	file, err := os.Stat(i.Host.Path(path))
	if err != nil {
		return unknown
	}
	if last, ok := i.known[path]; ok && os.SameFile(last.file, file) && last.file.ModTime().Equal(file.ModTime()) && last.file.Size() == file.Size() {
		return last.version
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	out, _ := i.Host.Run(ctx, host.Command{Path: i.Host.Path(path), Args: []string{flag}})
	match := versionPattern.FindStringSubmatch(out.Stdout)
	if match == nil {
		return unknown
	}
	if i.known == nil {
		i.known = map[string]answer{}
	}
	i.known[path] = answer{file: file, version: match[1]}
	return match[1]
}

// The certificates that kops-controller issues to a worker, and then those that nodeup issues on a control-plane host.
// etcd-manager issues and renews etcd's own.
var (
	kubeconfigs = []string{
		host.Kubeconfig, "/var/lib/kube-proxy/kubeconfig", "/var/lib/kube-router/kubeconfig",
		"/var/lib/kube-controller-manager/kubeconfig", "/var/lib/kube-scheduler/kubeconfig", "/var/lib/kops/kubeconfig",
	}
	certificateFiles = append(
		inSrvKubernetes("kubelet-server.crt", "kube-apiserver/server.crt", "kube-apiserver/etcd-client.crt", "kube-apiserver/kubelet-api.crt",
			"kube-apiserver/apiserver-aggregator.crt", "kube-controller-manager/server.crt", "kube-scheduler/server.crt"),
		"/etc/kubernetes/pki/cilium/etcd-client-cilium.crt",
		"/etc/kubernetes/kops-controller/kops-controller.crt", "/etc/kubernetes/kube-apiserver-healthcheck/secrets/client.crt",
	)
)

func inSrvKubernetes(names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, "/srv/kubernetes/"+name, "/etc/srv/kubernetes/"+name)
	}
	return paths
}

func (i *Inventory) expiries() []time.Time {
	var bundles [][]byte
	for _, path := range i.Host.Glob(kubeconfigs...) {
		content, _ := i.Host.Read(path) // One that cannot be read has no users.
		if config, err := yamlinput.Kubeconfig(content); err == nil {
			for _, user := range config.AuthInfos {
				bundles = append(bundles, user.ClientCertificateData)
			}
		}
	}
	for _, path := range i.Host.Glob(certificateFiles...) {
		if bundle, err := i.Host.Read(path); err == nil {
			bundles = append(bundles, bundle)
		}
	}
	var expiries []time.Time
	for _, bundle := range bundles {
		if certificates, err := cert.ParseCertsPEM(bundle); err == nil {
			expiries = append(expiries, certificates[0].NotAfter)
		}
	}
	return expiries
}

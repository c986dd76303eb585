package lab

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"

	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
)

const (
	// ReleaseURL holds Kubernetes releases, laid out as the official ones are.
	ReleaseURL = FilesURL + "/release"

	kopsVersion     = "1.37.0"
	kopsPath        = "kops/" + kopsVersion
	nodeupPath      = kopsPath + "/linux/" + runtime.GOARCH + "/nodeup.xz"
	channelPath     = "channels/stable"
	awsBinariesPath = "cloud-provider-aws"
	agentFile       = "capkops-agent-linux-" + runtime.GOARCH
)

func agentPath(version string) string { return "capkops/" + version + "/" + agentFile }

// kOps wants the digests of both, whichever the nodes have.
var architectures = []string{"amd64", "arm64"}

// File is a file on the file server.
type File struct{ URL, SHA256 string }

// Binary names the file as a program for the hosts' architecture.
func (f File) Binary() []controlplanev1.Binary {
	return []controlplanev1.Binary{{Architecture: runtime.GOARCH, URLs: []string{f.URL}, SHA256: f.SHA256}}
}

// Agent is the agent of Version, NextVersion or ReleasedVersion.
func Agent(version string) (File, error) { return published(agentPath(version)) }

// Publish serves content at path, and its digest at path.sha256.
func Publish(path string, content []byte) (File, error) {
	return publish(path, func(target string) error { return os.WriteFile(target, content, 0o644) })
}

// PublishKubernetes serves a release that is base in all but its version and its kubelet.
func PublishKubernetes(version, base string, kubelet []byte) error {
	if err := publishKubernetes(version, base); err != nil {
		return err
	}
	_, err := Publish("release/"+version+"/bin/linux/"+runtime.GOARCH+"/kubelet", kubelet)
	return err
}

func link(path, source string) error {
	_, err := publish(path, func(target string) error { return os.Symlink(source, target) })
	return err
}

func publish(path string, create func(target string) error) (File, error) {
	target := filepath.Join(filesDir, path)
	// A write must not follow the link that was there.
	if err := errors.Join(os.RemoveAll(target), os.MkdirAll(filepath.Dir(target), 0o755)); err != nil {
		return File{}, err
	}
	if err := create(target); err != nil {
		return File{}, err
	}
	content, err := os.Open(target)
	if err != nil {
		return File{}, err
	}
	hash := sha256.New()
	_, err = io.Copy(hash, content)
	if err := errors.Join(err, content.Close()); err != nil {
		return File{}, err
	}
	if err := os.WriteFile(target+".sha256", hex.AppendEncode(nil, hash.Sum(nil)), 0o644); err != nil {
		return File{}, err
	}
	return published(path)
}

func published(path string) (File, error) {
	sum, err := os.ReadFile(filepath.Join(filesDir, path+".sha256"))
	return File{URL: FilesURL + "/" + path, SHA256: string(sum)}, err
}

func publishKubernetes(version, base string) error {
	// Only the hosts' architecture is ever downloaded.
	var errs []error
	for _, arch := range architectures {
		directory := "release/" + version + "/bin/linux/" + arch + "/"
		kubelet := "/lab/cached/" + base + "/kubelet"
		if arch != runtime.GOARCH {
			kubelet = os.DevNull
		}
		// On a worker nodeup downloads kubectl, and does not install it.
		_, err := Publish(directory+"kubectl", []byte("kubectl "+base))
		errs = append(errs, err, link(directory+"kubelet", kubelet))
		for _, image := range []string{"kube-proxy", "kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
			archive := "/lab/images/pause.tar"
			if image == "kube-proxy" && arch == runtime.GOARCH {
				archive = "/lab/worker-images/" + base + ".tar"
			}
			_, err := Publish(directory+image+".docker_tag", []byte(base))
			errs = append(errs, err, link(directory+image+".tar", archive))
		}
	}
	return errors.Join(errs...)
}

func publishReleases() error {
	errs := []error{
		publishKubernetes(OldKubernetesVersion, OldKubernetesVersion),
		publishKubernetes(KubernetesVersion, KubernetesVersion),
		OldRuntime.publish(), NewRuntime.publish(),
		link(channelPath, "/lab/manifests/stable"),
		link(agentPath(Version), releaseDir+"/"+agentFile),
		link(agentPath(NextVersion), "/lab/bin/next-agent"),
		link(agentPath(ReleasedVersion), releasedDir+"/capkops-agent"),
	}
	for _, arch := range architectures {
		errs = append(errs, link(kopsPath+"/linux/"+arch+"/nodeup.xz", "/lab/cached/nodeup/nodeup.xz"))
		// The clusters on AWS have the file server as their file repository. No image comes from ECR.
		errs = append(errs, link("binaries/"+kopsPath+"/linux/"+arch+"/nodeup.xz", "/lab/cached/nodeup/nodeup.xz"),
			link(awsBinariesPath+"/linux/"+arch+"/ecr-credential-provider-linux-"+arch, "/usr/bin/false"))
		for _, image := range []string{"kops-controller", "kops-channels", "dns-controller", "kube-apiserver-healthcheck"} {
			errs = append(errs, link(kopsPath+"/images/"+image+"-"+arch+".tar.gz", "/lab/images/pause.tar"))
		}
	}
	return errors.Join(errs...)
}

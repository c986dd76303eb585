// Package cli holds the commands of the capkops program.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	controlplanev1 "github.com/capkops/capkops/api/controlplane/v1beta1"
	"github.com/capkops/capkops/bootstrap"
)

// What render can print.
const (
	OutputUserData     = "user-data"
	OutputKopsUserData = "kops-user-data"
	OutputNodeupConfig = "nodeup-config"
)

// Render is capkops render. Its fields are that command's flags.
type Render struct {
	State, Name, InstanceGroup              string
	Config, ConfigSource                    string
	KubernetesVersion, KubernetesReleaseURL string
	NodeupSHA256, NodeupURLs, APIAddresses  []string
	Output                                  string
	Timeout                                 time.Duration
}

// Run prints the output to stdout, whole or not at all, and warnings to stderr.
func (r Render) Run(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) error {
	if !slices.Contains([]string{OutputUserData, OutputKopsUserData, OutputNodeupConfig}, r.Output) {
		return fmt.Errorf("--output is %q: make it %s, %s or %s", r.Output, OutputUserData, OutputKopsUserData, OutputNodeupConfig)
	}
	source, err := r.source()
	if err != nil {
		return err
	}
	request, err := r.request(stdin)
	if err != nil {
		return err
	}
	group, err := r.group(ctx, source, request.Spec.InstanceGroup)
	if err != nil {
		return err
	}
	if r.Output != OutputUserData {
		// These outputs are how one finds out what makes the user data too large.
		request.Spec.MaxUserDataBytes = math.MaxInt32
	}
	node, err := group.Render(request)
	if err != nil {
		return err
	}
	for _, warning := range node.Warnings {
		fmt.Fprintln(stderr, "Warning:", warning.Message)
	}
	outputs := map[string][]byte{OutputUserData: node.UserData, OutputKopsUserData: node.KopsUserData, OutputNodeupConfig: node.NodeupConfig}
	if _, err := stdout.Write(outputs[r.Output]); err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

func (r Render) group(ctx context.Context, source bootstrap.Source, name string) (*bootstrap.Group, error) {
	if r.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.Timeout)
		defer cancel()
	}
	snapshot, err := bootstrap.Read(ctx, source)
	if err != nil {
		return nil, err
	}
	if r.KubernetesVersion != "" {
		if err := bootstrap.CheckVersionSkew(r.KubernetesVersion, snapshot.Cluster().KubernetesVersion); err != nil {
			return nil, err
		}
	}
	return snapshot.Group(ctx, name, r.KubernetesVersion)
}

func (r Render) source() (bootstrap.Source, error) {
	source := bootstrap.Source{
		StateStore:   strings.TrimSpace(cmp.Or(r.State, os.Getenv("KOPS_STATE_STORE"))),
		ClusterName:  strings.TrimRight(strings.TrimSpace(cmp.Or(r.Name, os.Getenv("KOPS_CLUSTER_NAME"))), "/"),
		APIAddresses: r.APIAddresses, KubernetesReleaseURL: r.KubernetesReleaseURL,
	}
	if source.StateStore == "" {
		return source, errors.New("no state store is given: set --state or KOPS_STATE_STORE")
	}
	if source.ClusterName == "" {
		return source, errors.New("no cluster is given: set --name or KOPS_CLUSTER_NAME")
	}
	var err error
	if folder := strings.TrimPrefix(source.StateStore, "file://"); !strings.Contains(folder, "://") {
		if source.StateStore, err = filepath.Abs(folder); err != nil {
			return source, fmt.Errorf("locating the state store: %w", err)
		}
	}
	source.Nodeup, err = r.nodeup()
	return source, err
}

func (r Render) nodeup() ([]controlplanev1.Binary, error) {
	var binaries []controlplanev1.Binary
	for _, item := range r.NodeupSHA256 {
		architecture, digest, found := strings.Cut(strings.TrimSpace(item), "=")
		if !found {
			return nil, fmt.Errorf("--nodeup-sha256 has %q: write it as amd64=HEX,arm64=HEX", item)
		}
		binaries = append(binaries, controlplanev1.Binary{Architecture: architecture, SHA256: strings.TrimPrefix(digest, "sha256:")})
	}
	for _, item := range r.NodeupURLs {
		architecture, url, _ := strings.Cut(item, "=")
		i := slices.IndexFunc(binaries, func(binary controlplanev1.Binary) bool { return binary.Architecture == architecture })
		if i < 0 {
			return nil, errors.New("a --nodeup-url has no digest: write it as ARCH=URL, and give that architecture in --nodeup-sha256")
		}
		binaries[i].URLs = append(binaries[i].URLs, url)
	}
	return binaries, nil
}

func (r Render) request(stdin io.Reader) (request bootstrap.Request, err error) {
	if r.Config != "" {
		if request, err = readConfig(r.Config, stdin); err != nil {
			return request, fmt.Errorf("--config %s: %w", r.Config, err)
		}
	}
	request.Spec.InstanceGroup = cmp.Or(r.InstanceGroup, request.Spec.InstanceGroup)
	switch strings.ToLower(r.ConfigSource) {
	case "":
	case "pinned":
		request.Spec.ConfigSource = bootstrapv1.ConfigSourcePinned
	case "served":
		request.Spec.ConfigSource = bootstrapv1.ConfigSourceServed
	default:
		return request, fmt.Errorf("--config-source is %q: make it pinned or served", r.ConfigSource)
	}
	return request, nil
}

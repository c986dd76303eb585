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

	"github.com/spf13/cobra"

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

func renderCommand() *cobra.Command {
	var render Render
	command := &cobra.Command{
		Use:     "render",
		Short:   "Print a worker's bootstrap data from a kOps state store",
		Example: "  capkops render --state s3://kops-state --name prod.example.com --instance-group nodes",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return render.Run(command.Context(), command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr())
		},
	}
	flags := command.Flags()
	flags.StringVar(&render.State, "state", "", "state store's `URL` or directory (default $KOPS_STATE_STORE)")
	flags.StringVar(&render.Name, "name", "", "kOps cluster's `name` (default $KOPS_CLUSTER_NAME)")
	flags.StringVar(&render.InstanceGroup, "instance-group", "", "worker group's `name` (default the config's, else the only one)")
	flags.StringVar(&render.Config, "config", "", "`file` with a KopsConfig or KopsConfigTemplate, and any Secrets that it names; - is standard input")
	flags.StringVar(&render.ConfigSource, "config-source", "", "`pinned|served` (default the config's, else pinned)")
	flags.StringVar(&render.KubernetesVersion, "kubernetes-version", "", "node's `version` (default the group's)")
	flags.StringVar(&render.KubernetesReleaseURL, "kubernetes-release-url", "", "`URL` that holds the Kubernetes releases other than the store's")
	flags.StringSliceVar(&render.NodeupSHA256, "nodeup-sha256", nil, "nodeup's digests, as `amd64=HEX,arm64=HEX` (default fetched)")
	flags.StringArrayVar(&render.NodeupURLs, "nodeup-url", nil, "where nodes get nodeup, as `ARCH=URL`; repeat it for each architecture and mirror")
	flags.StringSliceVar(&render.APIAddresses, "api-address", nil, "`IP` at which nodes without DNS reach the API server (default the store's)")
	flags.StringVarP(&render.Output, "output", "o", OutputUserData, "`user-data|kops-user-data|nodeup-config`")
	flags.DurationVar(&render.Timeout, "timeout", time.Minute, "how long to wait for the store and the release hosts; 0 is forever")
	return command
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
	if dir := strings.TrimPrefix(source.StateStore, "file://"); !strings.Contains(dir, "://") {
		if source.StateStore, err = filepath.Abs(dir); err != nil {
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

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/capkops/capkops/internal/cli/operate"
	"github.com/capkops/capkops/internal/generate"
)

// Generate is capkops generate. Its fields are that command's flags.
type Generate struct {
	State, Name                       string
	Namespace, CredentialsSecret      string
	Kubeconfig, Context               string
	InstanceGroups, Set, APIAddresses []string
	TemplatesOnly, Pools, Update      bool
	Timeout                           time.Duration
}

// Run prints the manifests to stdout, whole or not at all, and what is left to do to stderr.
func (g Generate) Run(ctx context.Context, stdout, stderr io.Writer) error {
	options, err := g.options()
	if err != nil {
		return err
	}
	store, err := g.read(ctx)
	if err != nil {
		return err
	}
	result, err := generate.Generate(ctx, store, options)
	// A lookup that was interrupted looks like one that failed.
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if result != nil {
		report(stderr, result)
	}
	if err != nil {
		return err
	}
	if _, err := stdout.Write(result.YAML); err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	return nil
}

func (g Generate) read(ctx context.Context) (*generate.Store, error) {
	source, err := Render{State: g.State, Name: g.Name, APIAddresses: g.APIAddresses}.source()
	if err != nil {
		return nil, err
	}
	if g.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.Timeout)
		defer cancel()
	}
	return generate.Read(ctx, source)
}

func report(stderr io.Writer, result *generate.Result) {
	for _, warning := range result.Warnings {
		fmt.Fprintln(stderr, "Warning:", warning)
	}
	if len(result.Unset) > 0 {
		fmt.Fprintln(stderr, "Warning: there are variables, for what the store cannot tell and was not looked up. Run this again with:")
	}
	for _, variable := range result.Unset {
		value := "VALUE"
		if variable.Lookup != "" {
			value = `"$(` + variable.Lookup + `)"`
		}
		fmt.Fprintf(stderr, "  --set %s=%s\n", variable.Name, value)
	}
}

func (g Generate) options() (generate.Options, error) {
	options := generate.Options{
		Groups: g.InstanceGroups, Namespace: g.Namespace, CredentialsSecret: g.CredentialsSecret, Values: map[string]string{},
		LookUp: true, TemplatesOnly: g.TemplatesOnly, Pools: g.Pools, Update: g.Update,
	}
	for _, item := range g.Set {
		name, value, found := strings.Cut(item, "=")
		if !found {
			return options, fmt.Errorf("--set has %q: write it as NAME=VALUE", item)
		}
		options.Values[name] = strings.TrimSpace(value)
	}
	if !g.Update && g.Kubeconfig+g.Context != "" {
		return options, errors.New("only --update reads the management cluster: add it, or leave out --kubeconfig and --context")
	} else if !g.Update {
		return options, nil
	}
	reader, namespace, err := operate.Connect(g.Kubeconfig, g.Context, g.Namespace)
	if errors.Is(err, operate.ErrNoCluster) {
		if named := cmp.Or(g.Kubeconfig, os.Getenv("KUBECONFIG")); named != "" {
			return options, fmt.Errorf("the kubeconfig %s is missing or names no cluster: give the management cluster's", named)
		}
		return options, nil
	}
	options.Management = &generate.Management{Reader: reader, Namespace: namespace}
	return options, err
}

package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/capkops/capkops/bootstrap"
	"github.com/capkops/capkops/internal/generate"
)

// Generate is capkops generate. Its fields are that command's flags.
type Generate struct {
	State, Name                       string
	Namespace, CredentialsSecret      string
	InstanceGroups, Set, APIAddresses []string
	TemplatesOnly                     bool
	Timeout                           time.Duration
}

// Run prints the manifests to stdout, whole or not at all, and what is left to do to stderr.
func (g Generate) Run(ctx context.Context, stdout, stderr io.Writer) error {
	source, err := Render{State: g.State, Name: g.Name, APIAddresses: g.APIAddresses}.source()
	if err != nil {
		return err
	}
	options, err := g.options(source)
	if err != nil {
		return err
	}
	if g.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.Timeout)
		defer cancel()
	}
	snapshot, err := bootstrap.Read(ctx, source)
	if err != nil {
		return err
	}
	if options.SSHKeys, err = bootstrap.ReadSSHKeys(ctx, source); err != nil {
		return err
	}
	result, err := generate.Generate(snapshot, options)
	if err != nil {
		return err
	}
	if _, err := stdout.Write(result.YAML); err != nil {
		return fmt.Errorf("writing the output: %w", err)
	}
	for _, warning := range result.Warnings {
		fmt.Fprintln(stderr, "Warning:", warning)
	}
	if len(result.Unset) > 0 {
		fmt.Fprintln(stderr, "Warning: the output has variables, for what the store cannot tell. Run this again with:")
	}
	for _, variable := range result.Unset {
		value := "VALUE"
		if variable.Lookup != "" {
			value = `"$(` + variable.Lookup + `)"`
		}
		fmt.Fprintf(stderr, "  --set %s=%s\n", variable.Name, value)
	}
	return nil
}

func (g Generate) options(source bootstrap.Source) (options generate.Options, err error) {
	options = generate.Options{
		Groups: g.InstanceGroups, Namespace: g.Namespace, CredentialsSecret: g.CredentialsSecret,
		APIAddresses: g.APIAddresses, TemplatesOnly: g.TemplatesOnly, Values: map[string]string{},
	}
	for _, item := range g.Set {
		name, value, found := strings.Cut(item, "=")
		if !found {
			return options, fmt.Errorf("--set has %q: write it as NAME=VALUE", item)
		}
		options.Values[name] = strings.TrimSpace(value)
	}
	options.StateStore, err = bootstrap.CleanStoreURL(source.StateStore)
	return options, err
}

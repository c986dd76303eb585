package lab

import (
	"context"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"
)

// EditCluster merges patches, in YAML, into the spec of the bare-metal cluster, and runs kops update cluster.
func EditCluster(ctx context.Context, patches ...string) error {
	if err := replace(ctx, []string{"cluster"}, "{}", patches); err != nil {
		return err
	}
	_, err := Kops(ctx, "update", "cluster", "--yes")
	return err
}

// SetGroup makes an instance group what InstanceGroup is, with a patch in YAML merged into its spec.
// EditCluster applies it.
func SetGroup(ctx context.Context, name, patch string) error {
	return replace(ctx, []string{"instancegroup", InstanceGroup}, fmt.Sprintf(`{"name":%q}`, name), []string{patch})
}

func replace(ctx context.Context, object []string, metadata string, specs []string) error {
	current, err := Kops(ctx, append([]string{"get", "--output=yaml"}, object...)...)
	if err != nil {
		return err
	}
	document, err := yaml.YAMLToJSON([]byte(current))
	if err != nil {
		return err
	}
	for _, spec := range specs {
		patch, err := yaml.YAMLToJSON([]byte(spec))
		if err != nil {
			return err
		}
		if document, err = jsonpatch.MergePatch(document, fmt.Appendf(nil, `{"metadata":%s,"spec":%s}`, metadata, patch)); err != nil {
			return err
		}
	}
	command := metal.kops("replace", "--force", "--filename=-")
	command.stdin = document
	_, err = command.run(ctx)
	return err
}

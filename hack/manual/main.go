// Command manual rewrites the field reference that ends each kind's page, from the kind's CRD.
// Its tests check the rest of the manual.
package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

const heading = "## Field reference\n"

// describedElsewhere names the type of each field whose inside the table leaves out.
var describedElsewhere = map[string]string{
	"spec.selector":     "label selector",
	"status.conditions": "list of conditions",
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "manual:", err)
		os.Exit(1)
	}
}

func run() error {
	files, _ := filepath.Glob("config/crd/bases/*.yaml") // The pattern is well formed.
	if len(files) == 0 {
		return errors.New("there are no CRDs here: run make generate in the root of the checkout")
	}
	for _, file := range files {
		if err := rewritePage(file); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

func rewritePage(crdFile string) error {
	content, err := os.ReadFile(crdFile)
	if err != nil {
		return err
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(content, &crd); err != nil {
		return err
	}
	path := filepath.Join("docs", "reference", crd.Spec.Names.Singular+".md")
	page, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("every kind needs a page: %w", err)
	}
	prose, _, _ := strings.Cut(string(page), heading)
	return os.WriteFile(path, []byte(strings.TrimRight(prose, "\n")+"\n\n"+reference(crd.Spec.Names.Kind, crd.Spec.Versions[0].Schema.OpenAPIV3Schema)), 0o644)
}

func reference(crdKind string, root *apiextensionsv1.JSONSchemaProps) string {
	var out strings.Builder
	out.WriteString(heading + "\n<!-- make generate writes the rest of this page from the comments in api/. -->\n")
	for _, top := range []string{"spec", "status"} {
		if schema, found := root.Properties[top]; found {
			fmt.Fprintf(&out, "\n| In `%s` | Type | Description |\n|---|---|---|\n", top)
			writeRows(&out, crdKind, top, schema)
		}
	}
	return out.String()
}

func writeRows(out *strings.Builder, crdKind, parent string, schema apiextensionsv1.JSONSchemaProps) {
	if schema.Items != nil {
		writeRows(out, crdKind, parent+"[]", *schema.Items.Schema)
	}
	for _, name := range slices.Sorted(maps.Keys(schema.Properties)) {
		path, field := parent+"."+name, schema.Properties[name]
		kind, elsewhere := describedElsewhere[path]
		if made, isTemplate := strings.CutSuffix(crdKind, "Template"); isTemplate && path == "spec.template.spec" {
			kind, elsewhere = fmt.Sprintf("[%s spec](%s.md#field-reference)", made, strings.ToLower(made)), true
		}
		if !elsewhere {
			kind = typeName(field)
		}
		if slices.Contains(schema.Required, name) {
			kind += ", required"
		}
		_, below, _ := strings.Cut(path, ".")
		fmt.Fprintf(out, "| `%s` | %s | %s |\n", below, kind, cell.Replace(strings.Join(strings.Fields(field.Description), " ")))
		if !elsewhere {
			writeRows(out, crdKind, path, field)
		}
	}
}

var cell = strings.NewReplacer("|", `\|`, "<", `\<`)

func typeName(schema apiextensionsv1.JSONSchemaProps) string {
	switch {
	case len(schema.Enum) > 0:
		var values []string
		for _, value := range schema.Enum {
			values = append(values, "`"+strings.Trim(string(value.Raw), `"`)+"`")
		}
		return strings.Join(values, " or ")
	case schema.XIntOrString:
		return "integer or string"
	case schema.Items != nil:
		return "list of " + typeName(*schema.Items.Schema)
	case schema.AdditionalProperties != nil:
		return "map to " + typeName(*schema.AdditionalProperties.Schema)
	}
	return schema.Type
}

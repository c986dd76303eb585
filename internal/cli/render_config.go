package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	strictjson "sigs.k8s.io/json"

	bootstrapv1 "github.com/capkops/capkops/api/bootstrap/v1beta1"
	"github.com/capkops/capkops/bootstrap"
)

// readConfig finds the one KopsConfig or template in a file, and the Secrets that its files name.
func readConfig(path string, stdin io.Reader) (request bootstrap.Request, err error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return request, err
		}
		defer func() { _ = file.Close() }()
		stdin = file
	}
	manifests, err := readManifests(stdin)
	if err != nil {
		return request, err
	}
	config, err := onlyConfig(manifests)
	if err != nil {
		return request, err
	}
	if request.Spec, err = specOf(config); err != nil {
		return request, fmt.Errorf("%s %s is invalid: %w", config.Kind, config.Metadata.Name, err)
	}
	request.FileContents = map[string][]byte{}
	for _, file := range request.Spec.Files {
		if file.ContentFrom == nil {
			continue
		}
		if request.FileContents[file.Path], err = secretValue(manifests, config.Metadata.Namespace, file.ContentFrom.Secret); err != nil {
			return request, fmt.Errorf("the content of %s is missing: %w", file.Path, err)
		}
	}
	return request, nil
}

func onlyConfig(manifests []manifest) (manifest, error) {
	var configs []manifest
	var names []string
	for _, object := range manifests {
		if object.Kind == "KopsConfig" || object.Kind == "KopsConfigTemplate" {
			configs, names = append(configs, object), append(names, object.Kind+" "+object.Metadata.Name)
		}
	}
	switch {
	case len(configs) == 0:
		return manifest{}, errors.New("it holds no KopsConfig or KopsConfigTemplate: give a file that has one")
	case len(configs) > 1:
		return manifest{}, fmt.Errorf("it holds several configs (%s): give a file that has only one", strings.Join(names, ", "))
	case configs[0].APIVersion != bootstrapv1.GroupVersion.String():
		return manifest{}, fmt.Errorf("%s has apiVersion %q: make it %s", names[0], configs[0].APIVersion, bootstrapv1.GroupVersion)
	}
	return configs[0], nil
}

func specOf(object manifest) (bootstrapv1.KopsConfigSpec, error) {
	if object.Kind == "KopsConfig" {
		var config bootstrapv1.KopsConfig
		err := unmarshalStrict(object.json, &config)
		return config.Spec, err
	}
	var template bootstrapv1.KopsConfigTemplate
	err := unmarshalStrict(object.json, &template)
	return template.Spec.Template.Spec, err
}

// unmarshalStrict refuses unknown fields, as kubectl apply does.
func unmarshalStrict(content []byte, object any) error {
	unknown, err := strictjson.UnmarshalStrict(content, object)
	if err != nil {
		return fmt.Errorf("%w; a mode or a command may need quotes, and a number must have none", err)
	}
	if len(unknown) > 0 {
		return fmt.Errorf("%w; correct or remove it", unknown[0])
	}
	return nil
}

func secretValue(manifests []manifest, namespace string, ref bootstrapv1.SecretKey) ([]byte, error) {
	i := slices.IndexFunc(manifests, func(object manifest) bool {
		theirs := object.Metadata.Namespace
		return object.Kind == "Secret" && object.Metadata.Name == ref.Name && cmp.Or(theirs, namespace) == cmp.Or(namespace, theirs)
	})
	if i < 0 {
		return nil, fmt.Errorf("add Secret %s to the file, as another document", ref.Name)
	}
	var secret struct {
		Data       map[string][]byte `json:"data"`
		StringData map[string]string `json:"stringData"`
	}
	if json.Unmarshal(manifests[i].json, &secret) != nil {
		return nil, fmt.Errorf("in Secret %s, make the values of data base64 and those of stringData text", ref.Name)
	}
	if text, found := secret.StringData[ref.Key]; found {
		return []byte(text), nil
	}
	if value, found := secret.Data[ref.Key]; found {
		return value, nil
	}
	return nil, fmt.Errorf("add the key %s to Secret %s", ref.Key, ref.Name)
}

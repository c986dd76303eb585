package teststore

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"sigs.k8s.io/yaml"
)

// Case is the directory of one cluster's expected outputs, under tests/integration/update_cluster
// in a kOps module.
type Case string

var linkedModule = sync.OnceValues(func() (string, error) {
	return moduleDir(exec.Command("go", "list", "-m", "-json", "k8s.io/kops"))
})

// Cloud lays out a case of the linked kOps, such as minimal-1.34 or minimal_gce, as a store in
// dir. Its CA is freshly made, and has a private key.
func Cloud(dir, caseName string) (*Store, error) {
	module, err := linkedModule()
	if err != nil {
		return nil, err
	}
	store, err := Case(filepath.Join(casesDir(module), caseName)).Lay(dir)
	if err != nil {
		return nil, err
	}
	return store, store.renewCA()
}

// Cases lists the cases of a kOps release such as v1.36.0, or of the linked one if version is empty.
func Cases(version string) ([]Case, error) {
	module, err := linkedModule()
	if version != "" {
		download := exec.Command("go", "mod", "download", "-json", "k8s.io/kops@"+version)
		download.Dir = os.TempDir() // Outside this module, so that go.sum stays as it is.
		module, err = moduleDir(download)
	}
	if err != nil {
		return nil, err
	}
	specs, err := filepath.Glob(filepath.Join(casesDir(module), "*", "data", "*_"+CompletedSpec+"_*"))
	var cases []Case
	for _, spec := range specs {
		cases = append(cases, Case(filepath.Dir(filepath.Dir(spec))))
	}
	return cases, err
}

func casesDir(module string) string {
	return filepath.Join(module, "tests", "integration", "update_cluster")
}

func moduleDir(command *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	command.Stderr = &stderr
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s%s", command, err, out, &stderr)
	}
	var module struct{ Dir string }
	if err := json.Unmarshal(out, &module); err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	if module.Dir == "" {
		return "", errors.New("the kOps module is not in the module cache: run go mod download")
	}
	return module.Dir, nil
}

// Name is the name of the case's directory.
func (c Case) Name() string { return filepath.Base(string(c)) }

// Lay lays the case out as a store in dir. Its keyset holds the CA certificates that kOps's
// expected outputs have, without their private keys.
func (c Case) Lay(dir string) (*Store, error) {
	spec, err := c.published(CompletedSpec)
	if err != nil {
		return nil, err
	}
	var cluster manifest
	if err := yaml.Unmarshal(spec, &cluster); err != nil {
		return nil, fmt.Errorf("parsing the cluster of %s: %w", c.Name(), err)
	}
	version, err := c.published(KopsVersion)
	if err != nil {
		return nil, err
	}
	store := &Store{Dir: dir, ClusterName: cluster.Metadata.Name}
	if err := errors.Join(store.Write(CompletedSpec, spec), store.Write(KopsVersion, bytes.TrimSpace(version)), c.layManifests(store)); err != nil {
		return nil, err
	}
	return store, store.adoptPublishedCA()
}

type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct{ Role string }
}

var documentBreak = regexp.MustCompile(`(?m)^---\s*$`)

func (c Case) layManifests(store *Store) error {
	input, err := c.only("in-v1alpha?.yaml")
	if err != nil {
		return err
	}
	for _, document := range documentBreak.Split(string(input), -1) {
		content := []byte(strings.TrimLeft(document, "\n"))
		var object manifest
		if err := yaml.Unmarshal(content, &object); err != nil {
			return fmt.Errorf("parsing the input of %s: %w", c.Name(), err)
		}
		switch object.Kind {
		case "Cluster":
			err = store.Write("config", content)
		case "InstanceGroup":
			err = errors.Join(store.Write("instancegroup/"+object.Metadata.Name, content), c.layGroupConfig(store, object))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c Case) layGroupConfig(store *Store, group manifest) error {
	roleDir, runsNodeup := map[string]string{
		"Node": "node", "Master": "control-plane", "ControlPlane": "control-plane", "APIServer": "apiserver",
	}[group.Spec.Role]
	if !runsNodeup {
		return nil
	}
	config, err := c.published("nodeupconfig-" + group.Metadata.Name)
	if err != nil {
		return err
	}
	return errors.Join(store.Write("igconfig/"+roleDir+"/"+group.Metadata.Name+"/nodeupconfig.yaml", config), c.layStaticPods(store, config))
}

var staticPod = regexp.MustCompile(`manifests/(etcd|channels)/(\S+)\.yaml`)

// layStaticPods lays the manifests that a group's configuration refers to.
func (c Case) layStaticPods(store *Store, config []byte) error {
	for _, match := range staticPod.FindAllStringSubmatch(string(config), -1) {
		content, err := c.published("manifests-" + match[1] + "*-" + match[2])
		if err == nil {
			err = store.Write(match[0], content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// UserData returns the user data that kOps made for a worker group.
func (c Case) UserData(group string) ([]byte, error) {
	if script, err := c.published("nodeupscript-" + group); err == nil {
		return script, nil
	}
	for _, pattern := range []string{"*_" + group + ".*_user_data", "*_" + group + "_user_data", "*_" + group + "-0_user_data", "*_" + group + "-*_metadata_[us][st][ea]r*"} {
		data, err := c.only(filepath.Join("data", pattern))
		if err != nil {
			continue
		}
		if decoded, err := base64.StdEncoding.DecodeString(string(data)); err == nil {
			return decoded, nil
		}
		return data, nil
	}
	return nil, fmt.Errorf("%s has no user data for %s", c.Name(), group)
}

// published returns an object that kOps wrote to the store through Terraform.
func (c Case) published(name string) ([]byte, error) {
	return c.only(filepath.Join("data", "*_"+name+"_[cs]o[nu]*"))
}

func (c Case) only(pattern string) ([]byte, error) {
	matches, err := filepath.Glob(filepath.Join(string(c), pattern))
	if err != nil {
		return nil, err
	}
	if len(matches) != 1 {
		return nil, fmt.Errorf("%d files of %s match %s, not one", len(matches), c, pattern)
	}
	return os.ReadFile(matches[0])
}

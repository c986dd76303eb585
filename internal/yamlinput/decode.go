package yamlinput

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"

	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"
)

// Unmarshal is [yaml.Unmarshal] within the limit.
func Unmarshal(text []byte, into any, options ...yaml.JSONOpt) error {
	if err := Check(text); err != nil {
		return err
	}
	return yaml.Unmarshal(text, into, options...)
}

// ToJSON is [yaml.YAMLToJSON] within the limit.
func ToJSON(text []byte) ([]byte, error) {
	if err := Check(text); err != nil {
		return nil, err
	}
	return yaml.YAMLToJSON(text)
}

// Documents yields each document of a file as JSON, up to the first error. The limit is on their
// sum, and a key may not be repeated.
func Documents(text []byte) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var total expansion
		documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
		for {
			document, err := documents.Read()
			if errors.Is(err, io.EOF) {
				return
			}
			if err == nil {
				err = total.addDocument(document)
			}
			if err == nil {
				document, err = yaml.YAMLToJSONStrict(document)
			}
			if !yield(document, err) || err != nil {
				return
			}
		}
	}
}

// Kubeconfig is [clientcmd.Load] within the limit.
func Kubeconfig(text []byte) (*clientcmdapi.Config, error) {
	if err := Check(text); err != nil {
		return nil, err
	}
	return clientcmd.Load(text)
}

// RESTConfig is [clientcmd.RESTConfigFromKubeConfig] within the limit.
func RESTConfig(kubeconfig []byte) (*rest.Config, error) {
	if err := Check(kubeconfig); err != nil {
		return nil, err
	}
	return clientcmd.RESTConfigFromKubeConfig(kubeconfig)
}

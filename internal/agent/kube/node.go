package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Node is what the agent reads of its Node.
type Node struct {
	Metadata struct {
		Name        string            `json:"name"`
		UID         types.UID         `json:"uid"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Status struct {
		Conditions []Condition `json:"conditions"`
		NodeInfo   struct {
			KubeletVersion string `json:"kubeletVersion"`
			BootID         string `json:"bootID"`
		} `json:"nodeInfo"`
	} `json:"status"`
}

// Condition is one of a Node's conditions.
type Condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Message string `json:"message"`
}

// Ready returns the Ready condition, which is empty if there is none.
func (n *Node) Ready() Condition {
	for _, condition := range n.Status.Conditions {
		if condition.Type == "Ready" {
			return condition
		}
	}
	return Condition{}
}

// Node reads the Node.
func (c *Client) Node(ctx context.Context) (*Node, error) {
	return call[Node](ctx, c, (*session).nodePath, nil)
}

// Annotate sets annotations on the Node, and removes those whose value is nil.
func (c *Client) Annotate(ctx context.Context, annotations map[string]*string) error {
	encoded, err := json.Marshal(annotations)
	if err != nil {
		return err
	}
	_, err = call[Node](ctx, c, (*session).nodePath, fmt.Appendf(nil, `{"metadata":{"annotations":%s}}`, encoded))
	return err
}

// MarkNotReady reports that the kubelet is down. Only a running kubelet makes the Node Ready again.
func (c *Client) MarkNotReady(ctx context.Context) error {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"False","reason":"KubeletStoppedForMaintenance",`+
		`"message":"capkops-agent stopped the kubelet","lastHeartbeatTime":%[1]q,"lastTransitionTime":%[1]q}]}}`,
		time.Now().UTC().Format(time.RFC3339))
	_, err := call[Node](ctx, c, func(s *session) string { return s.nodePath() + "/status" }, patch)
	return err
}

// Secret reads a Secret's data.
func (c *Client) Secret(ctx context.Context, namespace, name string) (map[string][]byte, error) {
	secret, err := call[struct {
		Data map[string][]byte `json:"data"`
	}](ctx, c, func(*session) string {
		return "/api/v1/namespaces/" + url.PathEscape(namespace) + "/secrets/" + url.PathEscape(name)
	}, nil)
	if err != nil {
		return nil, err
	}
	return secret.Data, nil
}

// list passes on the Node as it is, and returns the version from which to watch. A watch that
// names none can fail again and again, for as long as no Node changes and other objects do.
func (c *Client) list(ctx context.Context, query url.Values, seen func(*Node)) (string, error) {
	nodes, err := call[struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []Node          `json:"items"`
	}](ctx, c, func(*session) string { return "/api/v1/nodes?" + query.Encode() }, nil)
	if err != nil {
		return "", err
	}
	if len(nodes.Items) > 0 {
		seen(&nodes.Items[0])
	}
	return nodes.Metadata.ResourceVersion, nil
}

// Watch passes on the Node as it is and after each change, and nil if it is deleted.
// It returns when the server ends the watch or the kubeconfig is replaced.
func (c *Client) Watch(ctx context.Context, seen func(*Node)) error {
	s, err := c.session()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 11*time.Minute)
	defer cancel()
	go func() {
		select {
		case <-s.replaced:
			cancel()
		case <-ctx.Done():
		}
	}()
	query := url.Values{"fieldSelector": {"metadata.name=" + s.nodeName}}
	version, err := c.list(ctx, query, seen)
	if err != nil {
		return err
	}
	maps.Copy(query, url.Values{"watch": {"true"}, "resourceVersion": {version}, "timeoutSeconds": {"600"}})
	body, err := s.open(ctx, "/api/v1/nodes?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string          `json:"type"`
			Object json.RawMessage `json:"object"`
		}
		switch err := events.Decode(&event); {
		case errors.Is(err, io.EOF), errors.Is(err, context.Canceled):
			return nil
		case err != nil:
			return err
		}
		switch event.Type {
		case "ADDED", "MODIFIED":
			var n Node
			if err := json.Unmarshal(event.Object, &n); err != nil {
				return err
			}
			seen(&n)
		case "DELETED":
			seen(nil)
		case "ERROR":
			return fmt.Errorf("the API server ended the watch: %s", event.Object)
		}
	}
}

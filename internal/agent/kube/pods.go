package kube

import (
	"context"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
)

// Pod is what the agent reads of a pod.
type Pod struct {
	Metadata struct {
		UID               types.UID `json:"uid"`
		DeletionTimestamp string    `json:"deletionTimestamp"`
	} `json:"metadata"`
	Status struct {
		Phase      string      `json:"phase"`
		Reason     string      `json:"reason"`
		Init       []Container `json:"initContainerStatuses"`
		Containers []Container `json:"containerStatuses"`
	} `json:"status"`
}

// Container is a container's status. It leaves out the messages, which may hold the container's output.
type Container struct {
	Name      string         `json:"name"`
	ID        string         `json:"containerID"`
	Ready     bool           `json:"ready"`
	Restarts  int            `json:"restartCount"`
	State     ContainerState `json:"state"`
	LastState ContainerState `json:"lastState"`
}

// ContainerState says since when a container runs, or why it does not.
type ContainerState struct {
	Running struct {
		StartedAt time.Time `json:"startedAt"`
	} `json:"running"`
	Waiting struct {
		Reason string `json:"reason"`
	} `json:"waiting"`
	Terminated struct {
		Reason   string `json:"reason"`
		ExitCode int    `json:"exitCode"`
	} `json:"terminated"`
}

// MirrorPod reads the mirror of the static pod whose manifest gives a namespace and a name, and
// returns nil if there is none. A kubelet may list only the pods of its own Node.
func (c *Client) MirrorPod(ctx context.Context, namespace, name string) (*Pod, error) {
	list, err := call[struct {
		Items []Pod `json:"items"`
	}](ctx, c, func(s *session) string {
		selector := fields.Set{"spec.nodeName": s.nodeName, "metadata.name": name + "-" + s.nodeName}.AsSelector()
		return "/api/v1/namespaces/" + url.PathEscape(namespace) + "/pods?" + url.Values{"fieldSelector": {selector.String()}}.Encode()
	}, nil)
	if err != nil || len(list.Items) == 0 {
		return nil, err
	}
	return &list.Items[0], nil
}

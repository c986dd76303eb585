package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
)

// motoAddress is where e2e/moto/serve.py listens.
const motoAddress = "127.0.0.1:5001"

// actionsOnHosts may change which instances should have hosts.
var actionsOnHosts = []string{"RunInstances", "TerminateInstances", "TerminateInstanceInAutoScalingGroup", "CreateTags"}

// ServeAWS runs what moto lacks of a cloud, until a part fails or ctx ends: a record of requests,
// STS over HTTPS, the metadata service, hosts for instances, and the cloud controller.
func ServeAWS(ctx context.Context) error {
	log, err := os.OpenFile(requestLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	hosts := &awsHosts{}
	api := &recorder{log: json.NewEncoder(log), instancesChanged: func() { hosts.current.Store(false) }}

	ended := make(chan error)
	go func() { ended <- http.ListenAndServe(net.JoinHostPort(Address, awsPort), api) }()
	go func() {
		ended <- http.ListenAndServeTLS(net.JoinHostPort(Address, stsPort), awsDir+"/sts.crt", awsDir+"/sts.key", api)
	}()
	go func() { ended <- http.ListenAndServe(net.JoinHostPort(Address, metadataPort), metadataService(hosts)) }()
	go func() {
		hosts.run(ctx)
		ended <- nil
	}()
	return <-ended
}

// recorder passes requests on to moto, and logs them before the caller has its answer.
type recorder struct {
	mutex            sync.Mutex
	log              *json.Encoder
	instancesChanged func()
}

func (r *recorder) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	request.Body = io.NopCloser(bytes.NewReader(body))

	_, credential, _ := strings.Cut(request.Header.Get("Authorization"), "Credential=")
	key, _, _ := strings.Cut(credential, "/")
	record := Request{Caller: Caller(key)}
	if _, action, isJSON := strings.Cut(request.Header.Get("X-Amz-Target"), "."); isJSON {
		record.Action = action
	} else {
		record.Parameters, _ = url.ParseQuery(string(body)) // Route 53 sends XML.
		record.Action = record.Parameters.Get("Action")
	}

	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: motoAddress})
	proxy.ModifyResponse = func(response *http.Response) error {
		if slices.Contains(actionsOnHosts, record.Action) {
			r.instancesChanged()
		}
		record.Status = response.StatusCode
		r.mutex.Lock()
		defer r.mutex.Unlock()
		return r.log.Encode(record)
	}
	proxy.ServeHTTP(w, request)
}

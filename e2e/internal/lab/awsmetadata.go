package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/klog/v2"
)

const (
	metadataToken  = "lab"
	identityPath   = "dynamic/instance-identity/document"
	roleKeysPath   = "meta-data/iam/security-credentials/"
	tokenTTLHeader = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
)

type identityDocument struct {
	Region           string `json:"region"`
	AvailabilityZone string `json:"availabilityZone,omitempty"`
	InstanceID       string `json:"instanceId,omitempty"`
}

// metadataService is version 2 of EC2's, and tells instances apart by the addresses of their hosts.
func metadataService(hosts *awsHosts) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /latest/api/token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(tokenTTLHeader, r.Header.Get(tokenTTLHeader))
		fmt.Fprint(w, metadataToken)
	})
	mux.HandleFunc("GET /latest/{item...}", func(w http.ResponseWriter, r *http.Request) {
		item := r.PathValue("item")
		address, _, _ := net.SplitHostPort(r.RemoteAddr)
		value, err := hosts.metadata(r.Context(), address, item)
		klog.InfoS("Metadata", "from", address, "item", item, "found", value != "", "error", err)
		switch {
		case r.Header.Get("X-Aws-Ec2-Metadata-Token") != metadataToken:
			w.WriteHeader(http.StatusUnauthorized)
		case err != nil:
			http.Error(w, err.Error(), http.StatusInternalServerError)
		case value == "":
			http.NotFound(w, r)
		default:
			fmt.Fprint(w, value)
		}
	})
	return mux
}

// metadata is empty for an item that the host at an address does not have.
func (a *awsHosts) metadata(ctx context.Context, address, item string) (string, error) {
	// The control plane runs in the lab itself, and asks only for its region.
	if address == Address && item == identityPath {
		return toJSON(identityDocument{Region: Region})
	}
	instance, found := a.instanceAt(address)
	if !found {
		return "", nil
	}
	if directory, role := path.Split(item); directory == roleKeysPath {
		return roleKeys(ctx, instance, role)
	}
	if item == identityPath {
		return toJSON(identityDocument{Region: Region, AvailabilityZone: *instance.Placement.AvailabilityZone, InstanceID: *instance.InstanceId})
	}
	return map[string]string{
		"meta-data/instance-id":    *instance.InstanceId,
		"meta-data/instance-type":  string(instance.InstanceType),
		"meta-data/local-hostname": *instance.PrivateDnsName,
		"meta-data/local-ipv4":     address,
	}[item], nil
}

// roleKeys gives the name of the role in the instance's profile, or its keys if asked for by that
// name. As on EC2, the session is named after the instance, which is how kops-controller knows it.
func roleKeys(ctx context.Context, instance ec2types.Instance, name string) (string, error) {
	if instance.IamInstanceProfile == nil {
		return "", nil
	}
	var profile struct {
		Role struct{ RoleName, Arn string } `xml:"GetInstanceProfileResult>InstanceProfile>Roles>member"`
	}
	err := queryAWS(ctx, "iam", "GetInstanceProfile", url.Values{"InstanceProfileName": {path.Base(*instance.IamInstanceProfile.Arn)}}, &profile)
	switch {
	case err != nil || name == "":
		return profile.Role.RoleName, err
	case name != profile.Role.RoleName:
		return "", nil
	}
	var assumed struct {
		Keys struct {
			Code            string
			AccessKeyID     string `xml:"AccessKeyId" json:"AccessKeyId"`
			SecretAccessKey string
			Token           string `xml:"SessionToken"`
			Expiration      string
		} `xml:"AssumeRoleResult>Credentials"`
	}
	if err := queryAWS(ctx, "sts", "AssumeRole", url.Values{"RoleArn": {profile.Role.Arn}, "RoleSessionName": {*instance.InstanceId}}, &assumed); err != nil {
		return "", err
	}
	assumed.Keys.Code = "Success"
	return toJSON(assumed.Keys)
}

func toJSON[T any](value T) (string, error) {
	encoded, err := json.Marshal(value)
	return string(encoded), err
}

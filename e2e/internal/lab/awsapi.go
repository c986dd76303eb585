package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

const requestLog = "/lab/logs/aws-requests.log"

// EC2 is a client of the lab's AWS.
var EC2 = ec2.New(ec2.Options{
	BaseEndpoint: new(awsEndpoint), Region: Region, Credentials: credentials.NewStaticCredentialsProvider(string(byLab), "secret", ""),
})

// Filter is a filter for EC2.
func Filter(name string, values ...string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: values}
}

// Instances lists the running instances that match the filters.
func Instances(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Instance, error) {
	described, err := EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: append(filters, Filter("instance-state-name", "running"))})
	if err != nil {
		return nil, err
	}
	var instances []ec2types.Instance
	for _, reservation := range described.Reservations {
		instances = append(instances, reservation.Instances...)
	}
	return instances, nil
}

var apiVersions = map[string]string{
	"autoscaling": "2011-01-01", "ec2": "2016-11-15", "elasticloadbalancing": "2015-12-01", "iam": "2010-05-08", "sts": "2011-06-15",
}

// CallAWS makes a request in AWS's query protocol, and returns the XML of the answer.
func CallAWS(ctx context.Context, service, action string, parameters url.Values) (string, error) {
	form := url.Values{"Action": {action}, "Version": {apiVersions[service]}}
	maps.Copy(form, parameters)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, awsEndpoint, strings.NewReader(form.Encode()))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	// moto reads the service from the signature's scope, and checks no signature.
	request.Header.Set("Authorization", fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/20000101/%s/%s/aws4_request, Signature=none", byLab, Region, service))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", action, response.Status, body)
	}
	return string(body), err
}

func queryAWS[T any](ctx context.Context, service, action string, parameters url.Values, answer *T) error {
	body, err := CallAWS(ctx, service, action, parameters)
	if err != nil {
		return err
	}
	return xml.Unmarshal([]byte(body), answer)
}

// Request is a request to the lab's AWS as it was sent. moto forgets some of what it is told.
type Request struct {
	Caller Caller
	Action string
	Status int
	// Parameters is empty for the services that take JSON.
	Parameters url.Values
}

// Requests returns the requests of one caller in this run, oldest first.
func Requests(caller Caller) ([]Request, error) {
	log, err := os.ReadFile(requestLog)
	if err != nil {
		return nil, err
	}
	var requests []Request
	// The last line may be incomplete.
	for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
		var request Request
		if err := json.Unmarshal(line, &request); err != nil {
			return nil, fmt.Errorf("parsing %s: %w", requestLog, err)
		}
		if request.Caller == caller {
			requests = append(requests, request)
		}
	}
	return requests, nil
}

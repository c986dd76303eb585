// Command lab-network-agent treats the API server as a CNI agent does: it reads its service account's
// CA once, and keeps calling. It is ready while the calls work.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

const serviceAccount = "/var/run/secrets/kubernetes.io/serviceaccount/"

func main() {
	listen := flag.String("listen", "127.0.0.1:9099", "where to answer readiness probes")
	flag.Parse()
	client, err := newClient()
	if err != nil {
		log.Fatal(err)
	}
	var working atomic.Bool
	go func() {
		for ; ; time.Sleep(time.Second) {
			err := call(client)
			if working.Store(err == nil); err != nil {
				log.Print(err)
			}
		}
	}()
	log.Fatal(http.ListenAndServe(*listen, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !working.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})))
}

func newClient() (*http.Client, error) {
	bundle, err := os.ReadFile(serviceAccount + "ca.crt")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(bundle) {
		return nil, errors.New("ca.crt holds no certificate")
	}
	return &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots},
		// Until kube-proxy has written its rules, nothing answers.
		DialContext: (&net.Dialer{Timeout: time.Second}).DialContext,
	}}, nil
}

func call(client *http.Client) error {
	token, err := os.ReadFile(serviceAccount + "token")
	if err != nil {
		return err
	}
	server := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	request, err := http.NewRequest(http.MethodGet, "https://"+server+"/version", nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+string(token))
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("the API server answered %s", response.Status)
	}
	return errors.Join(err, response.Body.Close())
}

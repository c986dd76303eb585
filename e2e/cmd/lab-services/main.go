// Command lab-services runs the servers, the infrastructure provider and the AWS stand-ins of the end-to-end lab.
package main

import (
	"errors"
	"os"
	"strings"

	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capkops/capkops/e2e/internal/lab"
)

func main() {
	ctrl.SetLogger(klog.Background())
	var err error
	switch strings.Join(os.Args[1:], " ") {
	case "serve":
		err = lab.Serve()
	case "provider":
		err = lab.RunProvider(ctrl.SetupSignalHandler())
	case "aws":
		err = lab.ServeAWS(ctrl.SetupSignalHandler())
	default:
		err = errors.New("usage: lab-services serve | provider | aws")
	}
	if err != nil {
		klog.Exit(err)
	}
}

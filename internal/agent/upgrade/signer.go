package upgrade

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/job"
)

const signerTimeout = 5 * time.Second

func (u *upgrade) checkSigner(ctx context.Context) error {
	if u.to.Signer.Address == "" {
		return nil
	}
	return job.Retry(ctx, u.Timing.Outage, u.Timing.Retry, func(ctx context.Context) error { return probeSigner(ctx, u.to.Signer) })
}

// probeSigner tries each control-plane node, since nodeup may reach any of them. kops-controller's
// own certificate comes from the one CA that it will sign with.
func probeSigner(ctx context.Context, signer node.Signer) error {
	name, port, err := net.SplitHostPort(signer.Address)
	if err != nil {
		return err
	}
	addresses, err := net.DefaultResolver.LookupHost(ctx, name)
	if err != nil {
		return err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: signerTimeout}, Config: &tls.Config{ServerName: name, RootCAs: x509.NewCertPool()}}
	dialer.Config.RootCAs.AppendCertsFromPEM(signer.CA)
	var failures []error
	for _, address := range addresses {
		connection, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(address, port))
		if _, otherCA := errors.AsType[x509.UnknownAuthorityError](err); otherCA {
			return fmt.Errorf("the one at %s signs with another CA and would refuse this node: finish rolling the control plane", address)
		} else if err != nil {
			failures = append(failures, err)
		} else {
			_ = connection.Close()
		}
	}
	if len(failures) == len(addresses) {
		return fmt.Errorf("it cannot be reached, so the node would get no certificates: %w", errors.Join(failures...))
	}
	return nil
}

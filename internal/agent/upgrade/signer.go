package upgrade

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/capkops/capkops/api/node"
	"github.com/capkops/capkops/internal/agent/host"
	"github.com/capkops/capkops/internal/agent/job"
	"github.com/capkops/capkops/internal/yamlinput"
)

const (
	signerTimeout = 5 * time.Second
	signerPort    = "3988"
)

var errOtherCA = errors.New("signs with another CA and would refuse this node")

func (u *upgrade) checkSigner(ctx context.Context) error {
	return awaitSigner(ctx, u.Env, u.to.Signer, "finish rolling the control plane")
}

// CheckBoot finds out, before a reboot, whether nodeup would get its certificates at that boot.
func CheckBoot(env *job.Env) job.Step {
	return job.Step{Doing: "checking kops-controller", Do: func(ctx context.Context) error {
		return awaitSigner(ctx, env, ownSigner(env.Host.Disk), "finish rolling the control plane, and upgrade the node before you reboot it")
	}}
}

// ownSigner is the one that gave the host its certificates, or zero if its files do not tell.
func ownSigner(disk host.Disk) node.Signer {
	boot, _ := disk.ReadBootConfig()
	kubeconfig, _ := disk.Read(host.Kubeconfig)
	config, err := yamlinput.RESTConfig(kubeconfig)
	if err != nil || boot.ClusterName == "" {
		return node.Signer{}
	}
	own, _ := cert.ParseCertsPEM(config.CertData)
	trusted, _ := cert.ParseCertsPEM(config.CAData)
	for _, ca := range trusted {
		if len(own) > 0 && own[0].CheckSignatureFrom(ca) == nil {
			return node.Signer{
				Address: net.JoinHostPort("kops-controller.internal."+boot.ClusterName, signerPort),
				CA:      pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: ca.Raw}),
			}
		}
	}
	return node.Signer{}
}

func awaitSigner(ctx context.Context, env *job.Env, signer node.Signer, fix string) error {
	if signer.Address == "" {
		return nil
	}
	err := job.Retry(ctx, env.Timing.Outage, env.Timing.Retry, func(ctx context.Context) error { return probeSigner(ctx, signer) })
	if errors.Is(err, errOtherCA) {
		return fmt.Errorf("%w: %s", err, fix)
	}
	return err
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
			return fmt.Errorf("the one at %s %w", address, errOtherCA)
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

package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/med/med/internal/source/watch"
)

// proxyFlags are --proxy and the flags that go with it.
type proxyFlags struct {
	specs                    []string
	discover                 bool
	toSwitches, toController identityFlags
}

// noAuthority, in place of an authority's file, is the choice to do without one.
const noAuthority = "none"

// identityFlags name the PEM files for TLS on one side of the proxy.
type identityFlags struct{ cert, key, ca string }

func (f *proxyFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.specs, "proxy", nil, "sit in the OpenFlow channel, as `LISTEN=CONTROLLER`; ssl: before an address makes it TLS (repeatable)")
	flags.BoolVar(&f.discover, "discover", false, "send LLDP through the proxy's switches to find their links")
	flags.StringVar(&f.toSwitches.cert, "tls-cert", "", "the proxy's certificate, a PEM `FILE`")
	flags.StringVar(&f.toSwitches.key, "tls-key", "", "its private key's `FILE` (default: in the certificate's)")
	flags.StringVar(&f.toSwitches.ca, "tls-ca", "", "accept only switches and a controller certified by an authority in `FILE`; \"none\" admits any switch")
	flags.StringVar(&f.toController.cert, "controller-cert", "", "a `FILE` in place of --tls-cert towards the controller")
	flags.StringVar(&f.toController.key, "controller-key", "", "a `FILE` in place of --tls-key towards the controller")
	flags.StringVar(&f.toController.ca, "controller-ca", "", "a `FILE` in place of --tls-ca towards the controller")
}

func (f *proxyFlags) proxies() ([]watch.Proxy, error) {
	var proxies []watch.Proxy
	secured := false
	for _, spec := range f.specs {
		p, err := f.proxy(spec)
		if err != nil {
			return nil, fmt.Errorf("--proxy %s: %w", spec, err)
		}
		proxies, secured = append(proxies, p), secured || p.ListenTLS != nil || p.ControllerTLS != nil
	}
	if !secured && (f.toSwitches != identityFlags{} || f.toController != identityFlags{}) {
		return nil, errors.New("certificates are given, but no address of --proxy has ssl: before it")
	}
	return proxies, nil
}

func (f *proxyFlags) proxy(spec string) (p watch.Proxy, err error) {
	listen, controller, ok := strings.Cut(spec, "=")
	if !ok {
		return p, errors.New("write it as LISTEN=CONTROLLER, such as 6653=192.0.2.7:6653")
	}
	p.Discover = f.discover
	var secure bool
	if p.Listen, secure, err = channelAddress(listen); err == nil && secure {
		p.ListenTLS, err = f.toSwitches.server()
	}
	if err != nil {
		return p, err
	}
	if p.Controller, secure, err = channelAddress(controller); err == nil && secure {
		identity := f.toController
		if identity.ca = cmp.Or(identity.ca, f.toSwitches.ca); identity.cert == "" {
			identity.cert, identity.key = f.toSwitches.cert, f.toSwitches.key
		}
		p.ControllerTLS, err = identity.client()
	}
	return p, err
}

// channelAddress reads [tcp:|ssl:|tls:][HOST:]PORT.
func channelAddress(text string) (address string, secure bool, err error) {
	address = strings.TrimSpace(text)
	switch scheme, rest, _ := strings.Cut(address, ":"); strings.ToLower(scheme) {
	case "ssl", "tls", "pssl":
		address, secure = rest, true
	case "tcp", "ptcp":
		address = rest
	}
	port := address
	if strings.Contains(address, ":") {
		_, port, _ = net.SplitHostPort(address) // with an error it is empty
	}
	if number, err := net.LookupPort("tcp", port); err != nil || number == 0 {
		return "", false, fmt.Errorf("%q is not [ssl:][HOST:]PORT", text)
	}
	return address, secure, nil
}

func (f identityFlags) load() (certificates []tls.Certificate, authorities *x509.CertPool, err error) {
	if f.cert != "" {
		certificate, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return nil, nil, fmt.Errorf("the certificate %s: %w", f.cert, err)
		}
		certificates = append(certificates, certificate)
	}
	if f.ca != "" && f.ca != noAuthority {
		text, err := os.ReadFile(f.ca)
		if authorities = x509.NewCertPool(); err != nil || !authorities.AppendCertsFromPEM(text) {
			return nil, nil, cmp.Or(err, fmt.Errorf("%s holds no certificate in PEM", f.ca))
		}
	}
	return certificates, authorities, nil
}

func (f identityFlags) server() (*tls.Config, error) {
	if f.cert == "" {
		return nil, errors.New("listening with TLS needs --tls-cert and --tls-key")
	}
	if f.ca == "" {
		return nil, errors.New("listening with TLS needs --tls-ca FILE, the authority of those to admit; --tls-ca none admits anyone")
	}
	certificates, authorities, err := f.load()
	config := &tls.Config{Certificates: certificates, ClientCAs: authorities}
	if authorities != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return config, err
}

// client trusts whatever a given authority has certified, as Open vSwitch does: the certificates
// of ovs-pki name no host. Without one, the system's authorities must vouch for the host.
func (f identityFlags) client() (*tls.Config, error) {
	certificates, authorities, err := f.load()
	config := &tls.Config{}
	if len(certificates) > 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificates[0], nil }
	}
	if authorities != nil {
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: authorities, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return config, err
}

package main

import (
	"crypto/tls"
	"fmt"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/med/med/internal/source/collector"
	"github.com/med/med/internal/sys/sockets"
)

// brokerFlags say how to reach a broker, for record and collect. Secrets come in files, since every
// user can read a command line.
type brokerFlags struct {
	url, stream, tokenFile, creds string
	identity                      identityFlags
}

// register adds all but the flag for the address, with a prefix for those of TLS and one for the others.
func (f *brokerFlags) register(cmd *cobra.Command, prefix, tlsPrefix string) {
	flags := cmd.Flags()
	flags.StringVar(&f.tokenFile, prefix+"token-file", "", "the `FILE` with the broker's token")
	flags.StringVar(&f.creds, prefix+"creds", "", "a NATS credentials `FILE` for the broker")
	flags.StringVar(&f.identity.ca, tlsPrefix+"ca", "", "trust the broker if an authority in `FILE` certifies its name (default: the system's)")
	flags.StringVar(&f.identity.cert, tlsPrefix+"cert", "", "the certificate to show, a PEM `FILE`")
	flags.StringVar(&f.identity.key, tlsPrefix+"key", "", "its private key's `FILE` (default: in the certificate's)")
	flags.StringVar(&f.stream, prefix+"stream", collector.DefaultStream, "the stream's `NAME`, where several fleets share a broker")
}

func (f *brokerFlags) token() (string, error) {
	if f.tokenFile == "" {
		return "", nil
	}
	text, err := os.ReadFile(f.tokenFile)
	token := strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
	if err == nil && token == "" {
		err = fmt.Errorf("%s holds no token", f.tokenFile)
	}
	return token, err
}

func (f *brokerFlags) link() (collector.Link, error) {
	link := collector.Link{URL: f.url, Stream: f.stream}
	if !strings.Contains(f.url, ",") && !strings.Contains(f.url, "://") {
		link.URL = sockets.Loopback(f.url)
	}
	token, err := f.token()
	if err != nil {
		return link, err
	}
	if link.Options = []nats.Option{nats.Token(token)}; f.creds != "" {
		link.Options = append(link.Options, nats.UserCredentials(f.creds))
	}
	if f.identity != (identityFlags{}) {
		certificates, authorities, err := f.identity.load()
		if err != nil {
			return link, err
		}
		link.Options = append(link.Options, nats.Secure(&tls.Config{Certificates: certificates, RootCAs: authorities}))
	}
	return link, nil
}

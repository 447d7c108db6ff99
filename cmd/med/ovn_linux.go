package main

import (
	"crypto/tls"

	"github.com/spf13/cobra"
)

// ovnFlags name the PEM files for databases whose remotes begin with ssl:.
type ovnFlags struct{ identity identityFlags }

func (f *ovnFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.identity.cert, "ovn-cert", "", "the certificate `FILE` for OVN's databases, where they are at ssl:HOST:PORT")
	flags.StringVar(&f.identity.key, "ovn-key", "", "its private key's `FILE` (default: in the certificate's)")
	flags.StringVar(&f.identity.ca, "ovn-ca", "", "accept only databases certified by an authority in `FILE`")
}

// config is nil if no file was named.
func (f *ovnFlags) config() (*tls.Config, error) {
	if f.identity == (identityFlags{}) {
		return nil, nil
	}
	return f.identity.client()
}

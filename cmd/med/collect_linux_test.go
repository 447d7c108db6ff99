package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/med/med/internal/sys/broker"
)

func privateFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := writePrivately(path, content); err != nil {
		t.Fatal(err)
	}
	return path
}

// selfSigned returns a file with a key and its certificate for loopback, which is its own authority.
func selfSigned(t *testing.T) string {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	return privateFile(t, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...))
}

// Nothing listens here: only the settings are made.
func TestOtherMachinesNeedTLSAndCredentials(t *testing.T) {
	cert, token := selfSigned(t), privateFile(t, []byte("secret\n"))
	for _, c := range []struct {
		flags collectFlags
		ok    bool
	}{
		{collectFlags{listen: "4222"}, true},
		{collectFlags{listen: "0.0.0.0:4222"}, false},
		{collectFlags{listen: "[::]:4222", brokerFlags: brokerFlags{tokenFile: token}}, false},
		{collectFlags{listen: "192.0.2.1:4222", brokerFlags: brokerFlags{identity: identityFlags{cert: cert}}}, false},
		{collectFlags{listen: "192.0.2.1:4222", brokerFlags: brokerFlags{identity: identityFlags{cert: cert}, tokenFile: token}}, true},
		{collectFlags{listen: "192.0.2.1:4222", brokerFlags: brokerFlags{identity: identityFlags{cert: cert, ca: cert}}}, true},
		{collectFlags{listen: "192.0.2.1:4222", insecure: true}, true},
	} {
		if _, err := c.flags.ownBroker(); (err == nil) != c.ok {
			t.Errorf("%+v: %v", c.flags, err)
		}
	}
	if _, err := (identityFlags{cert: cert}).server(); err == nil || !strings.Contains(err.Error(), "--tls-ca none") {
		t.Errorf("a TLS proxy with no authority: %v", err)
	}
}

func TestStrangerIsTurnedAway(t *testing.T) {
	ours, theirs := selfSigned(t), selfSigned(t)
	token, wrong := privateFile(t, []byte("secret\n")), privateFile(t, []byte("guess"))
	f := collectFlags{output: filepath.Join(t.TempDir(), "t.med"), listen: "0", brokerFlags: brokerFlags{tokenFile: token, identity: identityFlags{cert: ours, ca: ours}}}
	f.options.Warn = func(string) {}
	options, err := f.ownBroker()
	if err != nil {
		t.Fatal(err)
	}
	b, err := broker.Start(options)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	connect := func(f brokerFlags, more ...nats.Option) (*nats.Conn, error) {
		f.url = b.Address().String()
		link, err := f.link()
		if err != nil {
			t.Fatal(err)
		}
		return nats.Connect(link.URL, append(append(link.Options, nats.Timeout(time.Minute)), more...)...)
	}
	for name, stranger := range map[string]brokerFlags{
		"nothing":             {},
		"no token":            {identity: f.identity},
		"a wrong token":       {identity: f.identity, tokenFile: wrong},
		"no certificate":      {identity: identityFlags{ca: ours}, tokenFile: token},
		"another certificate": {identity: identityFlags{cert: theirs, ca: ours}, tokenFile: token},
	} {
		if conn, err := connect(stranger); err == nil {
			conn.Close()
			t.Errorf("a client with %s came in", name)
		}
	}

	// The same token, as an editor on Windows saves it.
	refusals := make(chan error, 2)
	conn, err := connect(brokerFlags{identity: f.identity, tokenFile: privateFile(t, []byte("\ufeffsecret\r\n\r\n"))},
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err }))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = conn.SubscribeSync("med.MED.events.*")
	_ = conn.Publish("$JS.API.INFO", nil)
	for range 2 {
		select {
		case <-refusals:
		case <-time.After(time.Minute):
			t.Fatal("a recorder may read the events of others, or manage the streams")
		}
	}
}

func TestReportGetsTheModeOfATrace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report.html")
	if err := os.WriteFile(path, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	err := writePrivately(path, []byte("x"))
	if info, _ := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("%v, %v", info.Mode(), err)
	}
}

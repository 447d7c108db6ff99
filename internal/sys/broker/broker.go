// Package broker runs a NATS server with JetStream inside this process.
package broker

import (
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const startWait = time.Minute

// Options say where a broker listens, and for whom.
type Options struct {
	Address *net.TCPAddr
	// Folder holds its streams.
	Folder string
	// TLS, if set, is required of every client. So is Token, if it is not empty.
	TLS   *tls.Config
	Token string
	// Subjects are those that clients may publish to. They can read nothing but the replies.
	Subjects []string
	Warn     func(message string)
}

// A Broker is a running server.
type Broker struct {
	server *server.Server
	owner  string // the token of this process, which may do anything
}

// Start returns once the broker listens. The caller closes it.
func Start(options Options) (*Broker, error) {
	if err := os.MkdirAll(options.Folder, 0o700); err != nil {
		return nil, err
	}
	b := &Broker{owner: rand.Text()}
	settings := &server.Options{
		Host: options.Address.IP.String(), Port: options.Address.Port, NoSigs: true, JetStream: true, StoreDir: options.Folder,
		TLSConfig: options.TLS, TLSTimeout: 10, AuthTimeout: 10, CustomClientAuthentication: doorman{b.owner, options},
	}
	if settings.Port == 0 {
		settings.Port = server.RANDOM_PORT
	}
	var err error
	if b.server, err = server.NewServer(settings); err != nil {
		return nil, err
	}
	log := &logger{warn: options.Warn, fatal: make(chan error, 1)}
	b.server.SetLogger(log, false, false)
	b.server.Start()
	for deadline := time.Now().Add(startWait); !b.server.ReadyForConnections(10 * time.Millisecond); {
		select {
		case err = <-log.fatal:
		default:
			if time.Now().Before(deadline) {
				continue
			}
			err = errors.New("the broker does not start")
		}
		b.Close()
		return nil, err
	}
	return b, nil
}

// Address returns where it listens.
func (b *Broker) Address() net.Addr { return b.server.Addr() }

// Own returns the options with which this process connects, and needs no socket.
func (b *Broker) Own() []nats.Option {
	return []nats.Option{nats.InProcessServer(b.server), nats.Token(b.owner)}
}

// Close stops the broker. Its folder stays.
func (b *Broker) Close() {
	b.server.Shutdown()
	b.server.WaitForShutdown()
}

type doorman struct {
	owner string
	Options
}

// Check implements [server.Authentication].
func (d doorman) Check(client server.ClientAuthentication) bool {
	bears := func(token string) bool {
		return subtle.ConstantTimeCompare([]byte(client.GetOpts().Token), []byte(token)) == 1
	}
	if bears(d.owner) {
		return true
	}
	client.RegisterUser(&server.User{Username: "recorder", Permissions: &server.Permissions{
		Publish: &server.SubjectPermission{Allow: d.Subjects}, Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX.>"}},
	}})
	return d.Token == "" || bears(d.Token)
}

// A logger passes on the server's errors, such as a client that it turned away, but not a flood of them.
type logger struct {
	warn  func(string)
	fatal chan error

	mu   sync.Mutex
	last time.Time
}

func (l *logger) Errorf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.last) > 10*time.Second {
		l.last = time.Now()
		l.warn("the broker: " + fmt.Sprintf(format, args...))
	}
}

func (l *logger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
	}
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Warnf(string, ...any)   {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}

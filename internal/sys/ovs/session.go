package ovs

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/med/med/internal/codec/ovsdb"
	"github.com/med/med/internal/sys/sockets"
)

const (
	dialTimeout = 5 * time.Second
	// A server that says nothing for probeAfter is asked for an echo. A large database keeps its
	// server busy for a long time, so it is given up only after deadAfter.
	probeAfter, deadAfter = 5 * time.Second, time.Minute
)

// A Session is a connection to a database server, on which databases can be monitored.
type Session struct {
	conn    net.Conn
	limit   io.LimitedReader
	decoder *json.Decoder
	pending []Update // came in while a call waited for its answer
	stop    context.CancelFunc
}

// An Update is what a monitor reports, as ovsdb.Database.Update reads it.
type Update struct {
	Database string
	Tables   json.RawMessage
}

// Connect connects to unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT. The session ends with ctx or Close.
func Connect(ctx context.Context, remote string, identity *tls.Config) (*Session, error) {
	conn, err := dial(ctx, remote, identity)
	if err != nil {
		return nil, err
	}
	s := &Session{conn: conn}
	s.limit.R = patientReader{conn}
	s.decoder = json.NewDecoder(&s.limit)
	ctx, s.stop = context.WithCancel(ctx)
	context.AfterFunc(ctx, s.Close)
	go func() {
		for probes := time.Tick(probeAfter); ; {
			select {
			case <-ctx.Done():
				return
			case <-probes:
				_ = s.send(map[string]any{"id": "echo", "method": "echo", "params": []any{}}) // reading meets the same trouble
			}
		}
	}()
	return s, nil
}

func dial(ctx context.Context, remote string, identity *tls.Config) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	switch scheme, address, _ := strings.Cut(remote, ":"); {
	case scheme == "unix":
		return sockets.DialUnix(address)
	case scheme == "tcp":
		return dialer.DialContext(ctx, "tcp", address)
	case scheme == "ssl" && identity != nil:
		return (&tls.Dialer{NetDialer: dialer, Config: identity}).DialContext(ctx, "tcp", address)
	case scheme == "ssl":
		return nil, errors.New("a certificate is needed, as --ovn-cert, --ovn-key and --ovn-ca give")
	}
	return nil, fmt.Errorf("%q is not unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT", remote)
}

// A patientReader fails once its peer has been silent for deadAfter.
type patientReader struct{ net.Conn }

func (r patientReader) Read(p []byte) (int, error) {
	if err := r.SetDeadline(time.Now().Add(deadAfter)); err != nil {
		return 0, err
	}
	return r.Conn.Read(p)
}

// Close ends the session. Any goroutine may call it, more than once.
func (s *Session) Close() {
	s.stop()
	s.conn.Close()
}

// send makes one Write, which a connection keeps apart from those of other goroutines.
func (s *Session) send(message map[string]any) error { return json.NewEncoder(s.conn).Encode(message) }

// Schema returns a database's schema.
func (s *Session) Schema(database string) (*ovsdb.Schema, error) {
	text, err := s.call("get_schema", database)
	if err != nil {
		return nil, err
	}
	return ovsdb.ParseSchema(text)
}

// Monitor returns the rows of a schema's tables. From then on, Next returns their changes.
func (s *Session) Monitor(schema *ovsdb.Schema) (*ovsdb.Database, error) {
	tables := map[string]any{}
	for table, columns := range schema.Columns() {
		tables[table] = []any{map[string]any{"columns": columns}}
	}
	rows, err := s.call("monitor_cond", schema.Name, schema.Name, tables)
	if err != nil {
		return nil, err
	}
	database := ovsdb.NewDatabase(schema)
	_, err = database.Update(rows)
	return database, err
}

// Next waits for an update of any database that is monitored.
func (s *Session) Next() (Update, error) {
	for len(s.pending) == 0 {
		if _, err := s.receive(); err != nil {
			return Update{}, err
		}
	}
	update := s.pending[0]
	s.pending = s.pending[1:]
	return update, nil
}

func (s *Session) call(method string, params ...any) (result json.RawMessage, err error) {
	err = s.send(map[string]any{"id": 0, "method": method, "params": params})
	for err == nil && result == nil {
		result, err = s.receive()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", method, err)
	}
	return result, nil
}

// receive takes one message. The result is nil unless that answers a call.
func (s *Session) receive() (result json.RawMessage, err error) {
	var m struct {
		Method    string
		ID, Error any
		Params    []json.RawMessage
		Result    json.RawMessage
	}
	s.limit.N = ovsdb.MaxRecord
	switch err := s.decoder.Decode(&m); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the server closed the connection")
	case err != nil:
		return nil, err
	case m.Error != nil:
		return nil, fmt.Errorf("the server says: %.300s", fmt.Sprint(m.Error))
	case m.Method == "echo":
		return nil, s.send(map[string]any{"id": m.ID, "result": list(m.Params), "error": nil})
	case m.Method == "update2" && len(m.Params) == 2:
		s.pending = append(s.pending, Update{strings.Trim(string(m.Params[0]), `"`), m.Params[1]})
	case m.ID == 0.0:
		return m.Result, nil
	}
	return nil, nil
}

package ovs

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/med/med/internal/sys/sockets"
)

// An rpcConn speaks the JSON-RPC 1.0 of RFC 7047, which the daemons' control sockets use too. It
// connects when first called, and again after a failure.
type rpcConn struct {
	mu      sync.Mutex
	conn    net.Conn
	decoder *json.Decoder
}

func (r *rpcConn) call(ctx context.Context, socket func() (string, error), method string, params, result any) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conn == nil {
		path, err := socket()
		if err != nil {
			return err
		}
		conn, err := sockets.DialUnix(path)
		if err != nil {
			return err
		}
		r.conn, r.decoder = conn, json.NewDecoder(conn)
	}
	conn := r.conn
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	reply := struct {
		Result any
		Error  any
	}{Result: result}
	err := json.NewEncoder(conn).Encode(map[string]any{"id": 0, "method": method, "params": params})
	if err == nil {
		err = r.decoder.Decode(&reply)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		r.conn = nil
		return fmt.Errorf("%s: %w", method, err)
	}
	if reply.Error != nil {
		return fmt.Errorf("%s: %s", method, strings.TrimSpace(fmt.Sprint(reply.Error)))
	}
	return nil
}

func (r *rpcConn) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	conn := r.conn
	if r.conn = nil; conn == nil {
		return nil
	}
	return conn.Close()
}

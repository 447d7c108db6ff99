package ovn

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/med/med/internal/codec/ovsdb"
	logical "github.com/med/med/internal/state/ovn"
	"github.com/med/med/internal/sys/ovs"
)

// A Server says where one of OVN's databases is served.
type Server struct {
	Database string
	// Remotes are the members of its cluster, or its one server.
	Remotes []string
	// TLS is for remotes that begin with ssl:.
	TLS *tls.Config
}

// Servers returns the databases as ovn-nbctl and ovn-sbctl find them: by OVN_NB_DB and OVN_SB_DB,
// or else by their sockets under OVN_RUNDIR. One that has neither is left out.
func Servers(identity *tls.Config) (servers []Server) {
	folder := cmp.Or(os.Getenv("OVN_RUNDIR"), "/var/run/ovn")
	for _, database := range []string{logical.Northbound, logical.Southbound} {
		s := Server{Database: database, TLS: identity}
		for remote := range strings.SplitSeq(os.Getenv("OVN_"+strings.ToUpper(s.short())+"_DB"), ",") {
			if remote = strings.TrimSpace(remote); remote != "" && !strings.HasPrefix(remote, "cid:") {
				s.Remotes = append(s.Remotes, remote)
			}
		}
		socket := filepath.Join(folder, "ovn"+s.short()+"_db.sock")
		if _, err := os.Stat(socket); s.Remotes == nil && !errors.Is(err, os.ErrNotExist) {
			s.Remotes = []string{"unix:" + socket}
		}
		if s.Remotes != nil {
			servers = append(servers, s)
		}
	}
	return servers
}

func (s Server) short() string {
	if s.Database == logical.Northbound {
		return "nb"
	}
	return "sb"
}

// FileName returns the name that OVN gives the database's file.
func (s Server) FileName() string { return "ovn" + s.short() + "_db.db" }

// Save returns what the database holds now, without its secrets, as a standalone file of the given date.
func (s Server) Save(ctx context.Context, date time.Time) ([]byte, error) {
	c, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	commit := ovsdb.Commit{Transaction: withoutSecrets(c.database.Whole()), Time: date}
	commit.Comment = "med snapshot"
	var file bytes.Buffer
	err = ovsdb.WriteStandalone(&file, c.database.Schema, commit)
	return file.Bytes(), err
}

// A connection monitors a database, and its server's place in the cluster.
type connection struct {
	*ovs.Session
	database, server *ovsdb.Database
	// leading says that the server was chosen as the leader, so that another is to be found when it is not.
	leading bool
}

// connect prefers the leader, which is the first to know of each change. During an election, or
// when the leader is not among the remotes, any server will do that is in touch with its cluster.
func (s Server) connect(ctx context.Context) (*connection, error) {
	var chosen *connection
	var failures []string
	for _, remote := range s.Remotes {
		c, err := s.greet(ctx, remote)
		switch {
		case err != nil:
			failures = append(failures, fmt.Sprintf("%s: %v", remote, err))
		case chosen == nil:
			chosen = c
		case c.leading:
			chosen.Close()
			chosen = c
		default:
			c.Close()
		}
		if chosen != nil && chosen.leading {
			break
		}
	}
	if chosen == nil {
		return nil, errors.New(strings.Join(failures, "; "))
	}
	chosen.leading = chosen.leading && len(s.Remotes) > 1
	var err error
	if chosen.database, err = monitor(chosen.Session, s.Database, tablesOf(s.Database)); err != nil {
		chosen.Close()
		return nil, err
	}
	return chosen, nil
}

func (s Server) greet(ctx context.Context, remote string) (*connection, error) {
	session, err := ovs.Connect(ctx, remote, s.TLS)
	if err != nil {
		return nil, err
	}
	c := &connection{Session: session}
	if c.server, err = monitor(session, "_Server", []string{"Database"}); err == nil {
		c.leading, err = c.standing(s.Database)
	}
	if err != nil {
		session.Close()
		return nil, err
	}
	return c, nil
}

func monitor(session *ovs.Session, database string, tables []string) (*ovsdb.Database, error) {
	schema, err := session.Schema(database)
	if err != nil {
		return nil, err
	}
	return session.Monitor(schema.Only(tables))
}

// standing reports whether the server leads. It is an error if its copy may be out of date.
func (c *connection) standing(database string) (leader bool, err error) {
	for _, row := range c.server.Whole().Changes {
		if !slices.Contains(row.Add["name"], database) {
			continue
		}
		if row.Add["connected"] == nil {
			return false, errors.New("the server is cut off from its cluster")
		}
		return row.Add["leader"] != nil, nil
	}
	return false, fmt.Errorf("the server does not hold %s", database)
}

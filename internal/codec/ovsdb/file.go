package ovsdb

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Magic is how a database's file begins.
const Magic = "OVSDB "

// MaxRecord is the most bytes that one record of a file may hold. A compacted database is one record.
const MaxRecord = 1 << 30

// A Log is what a database's file holds.
type Log struct {
	Schema *Schema
	// Commits are oldest first. The first is Whole.
	Commits []Commit
	// Compacted says that the first commit stands for a history that the file no longer has.
	Compacted bool
	// Damage says why the rest of the file could not be read. It is nil if there is no rest.
	Damage error
}

// A Commit is a transaction with its time, which is zero where the file gives none.
type Commit struct {
	Transaction
	Time time.Time
}

// ReadLog reads a standalone or clustered database's file. It keeps only the tables that choose
// returns for the database's name. A file that is cut or damaged gives the commits ahead of that.
func ReadLog(in io.Reader, choose func(database string) (tables []string)) (*Log, error) {
	r := logReader{in: bufio.NewReader(in), choose: choose}
	first, clustered, err := r.record()
	switch {
	case errors.Is(err, io.EOF):
		err = errors.New("the file is empty")
	case err == nil && clustered:
		err = r.readCluster(first)
	case err == nil:
		err = r.readStandalone(first)
	}
	if r.Schema == nil {
		return nil, err
	}
	if !errors.Is(err, io.EOF) {
		r.Damage = err
	}
	return &r.Log, nil
}

type logReader struct {
	Log
	in       *bufio.Reader
	line     int // where the last record's JSON stands
	choose   func(string) []string
	database *Database
}

var recordHeader = regexp.MustCompile(`^OVSDB (JSON|CLUSTER) (\d{1,18}) ([0-9a-f]{40})(\r?)\n$`)

// record returns the next record's JSON, or io.EOF.
func (r *logReader) record() (text []byte, clustered bool, err error) {
	header, err := r.in.ReadSlice('\n')
	if len(header) == 0 {
		return nil, false, err
	}
	r.line += 2
	m := recordHeader.FindStringSubmatch(string(header))
	switch {
	case m == nil && errors.Is(err, io.EOF):
		return nil, false, atLine(r.line-1, errors.New("the file is cut short"))
	case m == nil:
		return nil, false, atLine(r.line-1, fmt.Errorf("%.40q is not the header of a record", header))
	case m[4] != "":
		return nil, false, atLine(r.line-1, errors.New("the line ends were changed to CRLF; copy the file as binary"))
	}
	size, _ := strconv.ParseInt(m[2], 10, 64)
	if size > MaxRecord {
		return nil, false, atLine(r.line, fmt.Errorf("a record of %d bytes is over the limit of %d", size, MaxRecord))
	}
	var body bytes.Buffer // grows only as far as the file goes, whatever the header claims
	if _, err := io.CopyN(&body, r.in, size); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, false, atLine(r.line, errors.New("the file is cut short"))
	} else if err != nil {
		return nil, false, atLine(r.line, err)
	}
	if fmt.Sprintf("%x", sha1.Sum(body.Bytes())) != m[3] {
		return nil, false, atLine(r.line, errors.New("the record does not have the SHA-1 that its header gives"))
	}
	return body.Bytes(), m[1] == "CLUSTER", nil
}

func atLine(line int, err error) error { return fmt.Errorf("line %d: %v", line, err) } //nolint:errorlint // an EOF within a record is not the log's end

func (r *logReader) setSchema(text []byte) error {
	schema, err := ParseSchema(text)
	if err == nil {
		r.Schema = schema.Only(r.choose(schema.Name))
	}
	return err
}

func (r *logReader) readStandalone(schema []byte) error {
	if err := r.setSchema(schema); err != nil {
		return atLine(r.line, err)
	}
	for {
		text, _, err := r.record()
		if err != nil {
			return err
		}
		if err := r.commit(text); err != nil {
			return atLine(r.line, err)
		}
		if len(r.Commits) == 1 {
			comment := r.Commits[0].Comment
			r.Compacted = strings.Contains(comment, "compact") || strings.Contains(comment, "convert") || strings.Contains(comment, "ovsdb-client backup")
		}
	}
}

// commit applies a transaction's record. The first, and the first after a conversion, is Whole.
func (r *logReader) commit(text []byte) error {
	var record map[string]any
	if err := unmarshal(text, &record); err != nil {
		return err
	}
	c := Commit{Transaction: Transaction{Database: r.Schema.Name, Whole: r.database == nil}}
	if c.Whole {
		r.database = NewDatabase(r.Schema)
	}
	c.Comment, _ = record["_comment"].(string)
	if date, ok := record["_date"].(json.Number); ok {
		c.Time = dateOf(date)
	}
	for table, value := range record {
		rows, _ := value.(map[string]any)
		for uuid, columns := range rows {
			if err := r.database.apply(&c.Transaction, rowID{table, uuid}, columns, record["_is_diff"] == true); err != nil {
				return err
			}
		}
	}
	if sortChanges(c.Changes); c.Whole || len(c.Changes) > 0 {
		r.Commits = append(r.Commits, c)
	}
	return nil
}

// dateOf reads milliseconds since 1970, or the seconds that early releases wrote.
func dateOf(date json.Number) time.Time {
	const year2200 = 7258118400_000
	switch n, _ := date.Int64(); {
	case n <= 0 || n > year2200:
		return time.Time{}
	case n < 1<<31:
		return time.Unix(n, 0).UTC()
	default:
		return time.UnixMilli(n).UTC()
	}
}

// WriteStandalone writes a file that holds one Whole commit, and that ovsdb-tool reads too.
func WriteStandalone(out io.Writer, schema *Schema, c Commit) error {
	record := map[string]any{"_date": c.Time.UnixMilli(), "_comment": c.Comment}
	for _, change := range c.Changes {
		if record[change.Table] == nil {
			record[change.Table] = map[string]any{}
		}
		columns := map[string]any{}
		for column, elements := range change.Add {
			columns[column] = schema.tables[change.Table][column].encode(elements)
		}
		record[change.Table].(map[string]any)[change.UUID] = columns
	}
	for _, value := range []any{schema.text, record} {
		text, err := json.Marshal(value)
		if err != nil {
			return err
		}
		text = append(text, '\n')
		if _, err := fmt.Fprintf(out, "OVSDB JSON %d %x\n%s", len(text), sha1.Sum(text), text); err != nil {
			return err
		}
	}
	return nil
}

package ovsdb

import (
	"encoding/json"
	"errors"
	"fmt"
)

// An entry of Raft's log is a new schema, a transaction, both, or neither.
type entry struct {
	data []json.RawMessage
	line int
}

// readCluster reads the file of one server of a cluster: a snapshot, and then Raft's log.
func (r *logReader) readCluster(header []byte) error {
	var snapshot struct {
		Index uint64            `json:"prev_index"`
		Data  []json.RawMessage `json:"prev_data"`
	}
	if err := json.Unmarshal(header, &snapshot); err != nil {
		return atLine(r.line, err)
	}
	entries := []entry{{snapshot.Data, r.line}}
	end := r.readEntries(&entries, snapshot.Index)
	for _, e := range entries {
		if err := r.play(e); err != nil {
			return atLine(e.line, err)
		}
	}
	if r.Schema == nil {
		return errors.New("this server had not joined its cluster, so its file holds no data; take another server's")
	}
	r.Compacted = snapshot.Index > 1 || len(r.Commits) > 0 && len(r.Commits[0].Changes) > 0
	return end
}

// readEntries appends to entries, whose first has the given index. A new leader may overrule the
// last entries of an old one; the file then holds both, and the later count.
func (r *logReader) readEntries(entries *[]entry, first uint64) error {
	for {
		text, _, err := r.record()
		if err != nil {
			return err
		}
		var record struct {
			Index uint64
			Data  []json.RawMessage
		}
		if err := json.Unmarshal(text, &record); err != nil {
			return atLine(r.line, err)
		}
		if record.Index <= first { // a vote, a note, or news of what is committed
			continue
		}
		if record.Index-first > uint64(len(*entries)) {
			return atLine(r.line, fmt.Errorf("entries are missing ahead of number %d", record.Index))
		}
		*entries = append((*entries)[:record.Index-first], entry{record.Data, r.line})
	}
}

func (r *logReader) play(e entry) error {
	if len(e.data) != 2 {
		return nil
	}
	schema, transaction := e.data[0], e.data[1]
	isNull := func(text json.RawMessage) bool { return string(text) == "null" }
	if !isNull(schema) {
		if err := r.setSchema(schema); err != nil {
			return err
		}
		if !isNull(transaction) {
			r.database = nil
		} else if r.database != nil { // each server converts the rows by itself
			r.database.Schema = r.Schema
		}
	}
	if isNull(transaction) || r.Schema == nil {
		return nil
	}
	return r.commit(transaction)
}

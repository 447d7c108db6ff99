package ovsdb

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
)

// A Database is a copy of a database's rows, which a file's log or a server's updates keep up to date.
type Database struct {
	Schema *Schema
	rows   map[rowID]Row // a Row is replaced, and never changed
}

type rowID struct{ table, uuid string }

// NewDatabase returns a database with no rows.
func NewDatabase(schema *Schema) *Database { return &Database{schema, map[rowID]Row{}} }

// Whole returns the transaction that inserts every row.
func (d *Database) Whole() Transaction {
	changes := make([]Change, 0, len(d.rows))
	for id, row := range d.rows {
		changes = append(changes, Change{Op: Insert, Table: id.table, UUID: id.uuid, Add: row})
	}
	return Transaction{Database: d.Schema.Name, Whole: true, Changes: sortChanges(changes)}
}

// Update applies the table-updates2 object that a server sends for monitor_cond.
func (d *Database) Update(text []byte) (Transaction, error) {
	var tables map[string]map[string]map[string]any
	if err := unmarshal(text, &tables); err != nil {
		return Transaction{}, err
	}
	t := Transaction{Database: d.Schema.Name}
	for table, rows := range tables {
		for uuid, update := range rows {
			for _, columns := range update { // initial, insert or modify; null for delete
				if err := d.apply(&t, rowID{table, uuid}, columns, true); err != nil {
					return t, err
				}
			}
		}
	}
	sortChanges(t.Changes)
	return t, nil
}

// apply gives a row new columns or, with isDiff, their differences. With nil it deletes the row.
func (d *Database) apply(t *Transaction, id rowID, columns any, isDiff bool) error {
	types, known := d.Schema.tables[id.table]
	old, existed := d.rows[id]
	values, isRow := columns.(map[string]any)
	switch {
	case !known || columns == nil && !existed:
		return nil
	case columns == nil:
		delete(d.rows, id)
		t.Changes = append(t.Changes, Change{Op: Delete, Table: id.table, UUID: id.uuid})
		return nil
	case !isRow:
		return fmt.Errorf("row %.40s of %s is not an object", id.uuid, id.table)
	}
	row := make(Row, len(values))
	maps.Copy(row, old)
	for column, value := range values {
		kind, known := types[column]
		if !known {
			continue
		}
		elements, err := kind.decode(value)
		if err != nil {
			return fmt.Errorf("column %s of row %.40s of %s holds %w", column, id.uuid, id.table, err)
		}
		if isDiff && old[column] != nil {
			elements = kind.patch(old[column], elements)
		}
		if row[column] = elements; kind.isDefault(elements) {
			delete(row, column)
		}
	}
	d.rows[id] = row
	if !existed {
		t.Changes = append(t.Changes, Change{Op: Insert, Table: id.table, UUID: id.uuid, Add: row})
	} else if added, removed := Compare(old, row); added != nil || removed != nil {
		t.Changes = append(t.Changes, Change{Modify, id.table, id.uuid, added, removed})
	}
	return nil
}

// unmarshal keeps numbers as they are written, since a column's may have 64 bits.
func unmarshal(text []byte, value any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(value)
}

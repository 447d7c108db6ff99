package ovs

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/med/med/internal/sys/sockets"
)

// Watch calls changed once it is watching some columns of each table, and then whenever one of
// them changes, until ctx or the connection ends. It only reads, on a connection of its own.
func (c *Client) Watch(ctx context.Context, columns map[string][]string, changed func()) error {
	path, _ := c.databaseSocket()
	conn, err := sockets.DialUnix(path)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	tables := map[string]any{}
	for table, names := range columns {
		tables[table] = map[string]any{"columns": names, "select": map[string]bool{"initial": false}}
	}
	encoder, decoder := json.NewEncoder(conn), json.NewDecoder(conn)
	err = encoder.Encode(map[string]any{"id": 0, "method": "monitor", "params": []any{"Open_vSwitch", nil, tables}})
	for err == nil {
		var message struct {
			Method    string
			ID, Error any
		}
		switch err = decoder.Decode(&message); {
		case err != nil:
		case message.Error != nil:
			err = fmt.Errorf("monitor: %v", message.Error)
		case message.Method == "echo":
			err = encoder.Encode(map[string]any{"id": message.ID, "result": []any{}, "error": nil})
		default:
			changed()
		}
	}
	return err
}

// Elements returns the values of a column that is a set, an optional value or a single one. A
// reference is its UUID, as a string; a number is a float64.
func Elements[T any](row Row, column string) []T {
	values := []any{row[column]}
	if pair, ok := row[column].([]any); ok && len(pair) == 2 && pair[0] == "set" {
		values, _ = pair[1].([]any)
	}
	var elements []T
	for _, value := range values {
		if pair, ok := value.([]any); ok && len(pair) == 2 && pair[0] == "uuid" {
			value = pair[1]
		}
		if element, ok := value.(T); ok {
			elements = append(elements, element)
		}
	}
	return elements
}

// Text returns a column that holds at most one string or reference.
func (r Row) Text(column string) string {
	if elements := Elements[string](r, column); len(elements) > 0 {
		return elements[0]
	}
	return ""
}

// Pairs returns a column that maps strings to strings, or nil if it is empty.
func (r Row) Pairs(column string) map[string]string {
	tagged, _ := r[column].([]any)
	if len(tagged) != 2 {
		return nil
	}
	var pairs map[string]string
	list, _ := tagged[1].([]any)
	for _, item := range list {
		if pair, ok := item.([]any); ok && len(pair) == 2 {
			if pairs == nil {
				pairs = map[string]string{}
			}
			pairs[fmt.Sprint(pair[0])] = fmt.Sprint(pair[1])
		}
	}
	return pairs
}

// Words returns a column as ovs-vsctl would split it: the elements of a set, the keys and values of a
// map in turn, or a value alone.
func (r Row) Words(column string) []string {
	words := []string{}
	if tagged, _ := r[column].([]any); len(tagged) == 2 && tagged[0] == "map" {
		for key, value := range r.Pairs(column) {
			words = append(words, key, value)
		}
		return words
	}
	for _, element := range Elements[any](r, column) {
		words = append(words, fmt.Sprint(element))
	}
	return words
}

// Package ovsdb reads the databases of Open vSwitch and OVN: the schemas, values and updates of
// RFC 7047, and the standalone and clustered files of ovsdb(5).
package ovsdb

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A Schema gives the type of each column of each table.
type Schema struct {
	Name   string
	tables map[string]map[string]columnType
	text   json.RawMessage
}

// A columnType is a set or a map. A plain value is a set of exactly one.
type columnType struct {
	key, value atomType // value is zero unless the column is a map
	optional   bool     // it may be empty
	several    bool     // it may hold more than one element
}

type atomType struct {
	Type     string `json:"type"`
	RefTable string `json:"refTable"`
}

// ParseSchema reads a schema as a file or a server gives it.
func ParseSchema(text []byte) (*Schema, error) {
	var parsed struct {
		Name   string
		Tables map[string]struct {
			Columns map[string]struct{ Type columnType }
		}
	}
	if err := json.Unmarshal(text, &parsed); err != nil {
		return nil, fmt.Errorf("the schema: %w", err)
	}
	if parsed.Name == "" || parsed.Tables == nil {
		return nil, errors.New("the schema has no name or no tables")
	}
	s := &Schema{parsed.Name, map[string]map[string]columnType{}, slices.Clone(text)}
	for name, table := range parsed.Tables {
		s.tables[name] = map[string]columnType{}
		for column, c := range table.Columns {
			s.tables[name][column] = c.Type
		}
	}
	return s, nil
}

func (t *atomType) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &t.Type)
	}
	type plain atomType
	return json.Unmarshal(text, (*plain)(t))
}

func (t *columnType) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &t.key)
	}
	var parsed struct {
		Key, Value atomType
		Min, Max   any
	}
	err := json.Unmarshal(text, &parsed)
	*t = columnType{parsed.Key, parsed.Value, parsed.Min == 0.0, parsed.Max != nil && parsed.Max != 1.0}
	return err
}

// Only returns the schema with just the given tables, and without the columns that refer to others.
// A Database of that schema passes over the rest.
func (s *Schema) Only(tables []string) *Schema {
	only := &Schema{s.Name, map[string]map[string]columnType{}, s.text}
	dropped := func(t atomType) bool { return t.RefTable != "" && !slices.Contains(tables, t.RefTable) }
	for _, name := range tables {
		if columns, ok := s.tables[name]; ok {
			only.tables[name] = maps.Clone(columns)
			maps.DeleteFunc(only.tables[name], func(_ string, t columnType) bool { return dropped(t.key) || dropped(t.value) })
		}
	}
	return only
}

// Columns returns the names of the columns of each table.
func (s *Schema) Columns() map[string][]string {
	names := map[string][]string{}
	for table, columns := range s.tables {
		names[table] = slices.Sorted(maps.Keys(columns))
	}
	return names
}

// decode turns a value, as encoding/json gives it with numbers kept, into sorted elements.
func (t columnType) decode(value any) ([]string, error) {
	items := []any{value}
	if tagged, ok := value.([]any); ok && len(tagged) == 2 && (tagged[0] == "set" || tagged[0] == "map") {
		if items, ok = tagged[1].([]any); !ok {
			return nil, fmt.Errorf("a %s that is no list", tagged[0])
		}
	}
	elements := make([]string, len(items))
	for i, item := range items {
		var err error
		if elements[i], err = t.decodeElement(item); err != nil {
			return nil, err
		}
	}
	slices.Sort(elements)
	return slices.Compact(elements), nil
}

func (t columnType) decodeElement(item any) (string, error) {
	if t.value.Type == "" {
		return decodeAtom(item)
	}
	pair, _ := item.([]any)
	if len(pair) != 2 {
		return "", errors.New("an entry of a map that is no pair")
	}
	key, keyErr := decodeAtom(pair[0])
	value, err := decodeAtom(pair[1])
	return strings.ReplaceAll(key, "=", "%3D") + "=" + value, errors.Join(keyErr, err)
}

func decodeAtom(value any) (string, error) {
	switch v := value.(type) {
	case string:
		return v, nil
	case json.Number:
		return string(v), nil
	case bool:
		return strconv.FormatBool(v), nil
	case []any:
		if len(v) == 2 && v[0] == "uuid" {
			if id, ok := v[1].(string); ok {
				return id, nil
			}
		}
	}
	return "", errors.New("a value that is no string, number, boolean or UUID")
}

var zeroAtoms = map[string]string{"integer": "0", "real": "0", "boolean": "false", "uuid": "00000000-0000-0000-0000-000000000000"}

// isDefault reports whether a column holds what a new row's does. Files leave such columns out.
func (t columnType) isDefault(elements []string) bool {
	return len(elements) == 0 || !t.optional && len(elements) == 1 && elements[0] == zeroAtoms[t.key.Type]
}

// patch applies a difference: an element that is there goes, and any other comes, in place of an
// entry with its key. A column of at most one element has its new value for a difference.
func (t columnType) patch(old, difference []string) []string {
	if !t.several {
		return difference
	}
	added, kept := subtract(difference, old), subtract(old, difference)
	if t.value.Type != "" {
		kept = slices.DeleteFunc(kept, func(entry string) bool {
			key, _, _ := strings.Cut(entry, "=")
			_, replaced := Lookup(added, key)
			return replaced
		})
	}
	kept = append(kept, added...)
	slices.Sort(kept)
	return kept
}

func (t columnType) encode(elements []string) any {
	tag, items := "set", []any{}
	for _, element := range elements {
		if key, value, _ := strings.Cut(element, "="); t.value.Type != "" {
			tag, items = "map", append(items, []any{t.key.encode(key), t.value.encode(value)})
		} else {
			items = append(items, t.key.encode(element))
		}
	}
	return []any{tag, items}
}

func (t atomType) encode(atom string) any {
	switch t.Type {
	case "integer", "real":
		return json.Number(atom)
	case "boolean":
		return atom == "true"
	case "uuid":
		return []string{"uuid", atom}
	}
	return atom
}

package ovsdb

import (
	"cmp"
	"slices"
	"strings"
)

// A Row holds the sorted elements of each column that does not have its default value. Numbers,
// booleans and UUIDs are text, and an entry of a map is "key=value". So a row can be read without
// its schema, and a column that one version of a schema lacks is merely empty.
type Row map[string][]string

// Lookup returns the value of a key among the sorted entries of a map.
func Lookup(entries []string, key string) (value string, found bool) {
	if i, _ := slices.BinarySearch(entries, key+"="); i < len(entries) {
		if value, found = strings.CutPrefix(entries[i], key+"="); found {
			return value, true
		}
	}
	return "", false
}

// An Op is what a Change does to its row.
type Op string

// The operations.
const (
	Insert Op = "insert"
	Modify Op = "modify"
	Delete Op = "delete"
)

// A Change is what a transaction did to one row: the elements that its columns gained and lost.
// A deletion lists none.
type Change struct {
	Op     Op     `json:"op"`
	Table  string `json:"table"`
	UUID   string `json:"uuid"`
	Add    Row    `json:"add,omitempty"`
	Remove Row    `json:"remove,omitempty"`
}

// A Transaction is changes that a database made at once. As JSON it is part of the trace format.
type Transaction struct {
	// Repeat says that this is Whole, and tells nothing new unless events were lost before it.
	// It is the first key, so that a reader can pass over the rest.
	Repeat   bool   `json:"repeat,omitempty"`
	Database string `json:"database"`
	// Whole says that Changes insert all that the database holds, and that any other row is gone.
	Whole bool `json:"whole,omitempty"`
	// Lost says why the database's changes are not known from here until it is next Whole.
	Lost string `json:"lost,omitempty"`
	// Comment is the client's own, and often its command line. Only files have it.
	Comment string   `json:"comment,omitempty"`
	Changes []Change `json:"changes,omitempty"`
}

// Compare returns the elements that a row gained and lost.
func Compare(before, after Row) (added, removed Row) {
	return surplus(after, before), surplus(before, after)
}

func surplus(row, other Row) (only Row) {
	for column, elements := range row {
		if extra := subtract(elements, other[column]); len(extra) > 0 {
			if only == nil {
				only = Row{}
			}
			only[column] = extra
		}
	}
	return only
}

// subtract returns, in a new slice, the elements of one sorted list that another lacks.
func subtract(list, other []string) (rest []string) {
	for _, element := range list {
		for len(other) > 0 && other[0] < element {
			other = other[1:]
		}
		if len(other) == 0 || other[0] != element {
			rest = append(rest, element)
		}
	}
	return rest
}

func sortChanges(changes []Change) []Change {
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.UUID, b.UUID)) })
	return changes
}

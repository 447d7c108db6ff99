package ovs

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// An Operation is one step of a database transaction, as RFC 7047 section 5.2 writes it.
type Operation map[string]any

// A Row maps columns to values, as RFC 7047 section 5.1 writes them.
type Row map[string]any

// A Result answers an Operation.
type Result struct {
	Rows           []Row
	UUID           []string // of an inserted row, as a value that refers to it
	Error, Details string
}

// Insert adds a row. Others in its transaction may refer to it by Named, if it is given a name.
func Insert(table, name string, row Row) Operation {
	operation := Operation{"op": "insert", "table": table, "row": row}
	if name != "" {
		operation["uuid-name"] = name
	}
	return operation
}

// Mutate applies a mutator, such as "insert" or "delete", to one column of the rows that meet the
// conditions.
func Mutate(table, column, mutator string, value any, where ...any) Operation {
	return Operation{"op": "mutate", "table": table, "where": list(where), "mutations": []any{[]any{column, mutator, value}}}
}

// Select reads columns of the rows that meet the conditions.
func Select(table string, columns []string, where ...any) Operation {
	return Operation{"op": "select", "table": table, "where": list(where), "columns": columns}
}

// Is is the condition that a column has a value.
func Is(column string, value any) any { return []any{column, "==", value} }

// Named refers to a row inserted in the same transaction.
func Named(name string) any { return []string{"named-uuid", name} }

// Set is a column's value that has any number of elements.
func Set[T any](elements ...T) any { return []any{"set", list(elements)} }

// Map is a column's value that maps strings to strings.
func Map(m map[string]string) any {
	pairs := [][2]string{}
	for key, value := range m {
		pairs = append(pairs, [2]string{key, value})
	}
	return []any{"map", pairs}
}

// list keeps an empty list from being written as null.
func list[T any](elements []T) []T { return append([]T{}, elements...) }

// Transact runs operations on the database, all or none. It does not wait for ovs-vswitchd.
func (c *Client) Transact(ctx context.Context, operations ...Operation) ([]Result, error) {
	return transact(ctx, &c.database, c.databaseSocket, "Open_vSwitch", operations)
}

// Transact runs operations on the database that is served at a Unix socket, all or none.
func Transact(ctx context.Context, socket, database string, operations ...Operation) error {
	var conn rpcConn
	_, err := transact(ctx, &conn, func() (string, error) { return socket, nil }, database, operations)
	return errors.Join(err, conn.close())
}

func transact(ctx context.Context, conn *rpcConn, socket func() (string, error), database string, operations []Operation) ([]Result, error) {
	params := []any{database}
	for _, operation := range operations {
		params = append(params, operation)
	}
	var results []Result
	if err := conn.call(ctx, socket, "transact", params, &results); err != nil {
		return nil, err
	}
	for _, result := range results {
		if result.Error != "" {
			return nil, fmt.Errorf("the %s database refused a change: %s: %s", strings.ReplaceAll(database, "_", " "), result.Error, result.Details)
		}
	}
	return results, nil
}

// Configure is Transact, and then waits until ovs-vswitchd has acted on the change.
func (c *Client) Configure(ctx context.Context, operations ...Operation) ([]Result, error) {
	const root = "Open_vSwitch"
	results, err := c.Transact(ctx, append(list(operations), Mutate(root, "next_cfg", "+=", 1), Select(root, []string{"next_cfg"}))...)
	if err != nil {
		return nil, err
	}
	rows := results[len(operations)+1].Rows
	if len(rows) != 1 {
		return nil, fmt.Errorf("the Open vSwitch database in %s is empty", c.Dir)
	}
	_, err = c.Transact(ctx, Operation{"op": "wait", "table": root, "columns": []string{}, "until": "!=", "rows": []Row{},
		"where": []any{[]any{"cur_cfg", ">=", rows[0]["next_cfg"]}}})
	return results[:len(operations)], err
}

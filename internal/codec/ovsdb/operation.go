package ovsdb

import (
	"maps"
	"slices"
)

// Fit returns a transaction without the tables and columns that the schema lacks, and names those.
func (s *Schema) Fit(t Transaction) (fitted Transaction, lacking []string) {
	lacks := map[string]bool{}
	fit := func(table string, row Row) Row {
		row = maps.Clone(row)
		for column := range row {
			if _, known := s.tables[table][column]; !known {
				lacks[table+"."+column] = true
				delete(row, column)
			}
		}
		return row
	}
	fitted, fitted.Changes = t, nil
	for _, c := range t.Changes {
		if s.tables[c.Table] == nil {
			lacks[c.Table] = true
			continue
		}
		c.Add, c.Remove = fit(c.Table, c.Add), fit(c.Table, c.Remove)
		fitted.Changes = append(fitted.Changes, c)
	}
	return fitted, slices.Sorted(maps.Keys(lacks))
}

// Operations returns what to send a server for it to make a transaction that fits the schema. A
// new row keeps its UUID.
func (s *Schema) Operations(t Transaction) (operations []map[string]any) {
	for _, c := range t.Changes {
		types, row, mutations := s.tables[c.Table], map[string]any{}, []any{}
		for column, elements := range c.Remove {
			switch kind := types[column]; {
			case kind.several:
				mutations = append(mutations, []any{column, "delete", kind.encode(elements)})
			case kind.optional:
				row[column] = kind.encode(nil)
			default:
				row[column] = kind.key.encode(zeroAtoms[kind.key.Type])
			}
		}
		for column, elements := range c.Add {
			if kind := types[column]; kind.several && c.Op == Modify {
				mutations = append(mutations, []any{column, "insert", kind.encode(elements)})
			} else {
				row[column] = kind.encode(elements)
			}
		}
		where := []any{[]any{"_uuid", "==", []string{"uuid", c.UUID}}}
		switch c.Op {
		case Insert:
			operations = append(operations, map[string]any{"op": "insert", "table": c.Table, "uuid": c.UUID, "row": row})
		case Delete:
			operations = append(operations, map[string]any{"op": "delete", "table": c.Table, "where": where})
		case Modify:
			operations = append(operations, map[string]any{"op": "update", "table": c.Table, "where": where, "row": row},
				map[string]any{"op": "mutate", "table": c.Table, "where": where, "mutations": mutations})
		}
	}
	return operations
}

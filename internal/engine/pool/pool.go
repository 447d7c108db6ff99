// Package pool holds the small containers with which the engine avoids allocating.
package pool

// Put adds to a map that is made on first use.
func Put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// An Arena hands out values that all end together, so that a step allocates nothing.
type Arena[T any] struct {
	values []*T
	used   int
}

// CopyOf returns a copy of a value that lasts until Reset.
func (a *Arena[T]) CopyOf(value *T) *T {
	if a.used == len(a.values) {
		a.values = append(a.values, new(T))
	}
	fresh := a.values[a.used]
	a.used++
	*fresh = *value
	return fresh
}

// Reset frees every value for reuse.
func (a *Arena[T]) Reset() { a.used = 0 }

// A List is immutable, so that threads share it. Its newest item is first.
type List[T any] struct {
	Item T
	Rest *List[T]
}

// With returns a longer list, and leaves l as it is.
func (l *List[T]) With(item T) *List[T] { return &List[T]{item, l} }

// OldestFirst appends the items.
func (l *List[T]) OldestFirst(items []T) []T {
	if l == nil {
		return items
	}
	return append(l.Rest.OldestFirst(items), l.Item)
}

// Recycle empties a map, and drops a large one, which would make every later clearing slow.
func Recycle[K comparable, V any](m *map[K]V) {
	if len(*m) > 64 {
		*m = nil
	} else if len(*m) > 0 {
		clear(*m)
	}
}

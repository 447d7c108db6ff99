package describe

import (
	"fmt"
	"slices"
	"strings"
)

// listed is how many items of a list are spelled out.
const listed = 3

type number interface{ ~uint8 | ~uint16 | ~uint32 }

// words joins the parts that are not empty.
func words(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(p string) bool { return p == "" }), " ")
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// name returns word number n of names, or else n itself.
func name[N number](n N, names string) string {
	if all := strings.Fields(names); uint64(n) < uint64(len(all)) {
		return all[n]
	}
	return fmt.Sprint(uint64(n))
}

// flags returns the names of the bits that are set, lowest first.
func flags[N number](set N, names string) string {
	all := strings.Fields(names)
	for i := range all {
		all[i] = when(set>>i&1 != 0, all[i])
	}
	return words(all...)
}

func counter(name string, n uint64) string { return when(n != ^uint64(0), fmt.Sprint(name, "=", n)) }

func count(n int, noun string, more bool) string {
	return fmt.Sprint(n, " ", noun, when(n != 1, "s"), when(more, " and more to come"))
}

// list counts items and spells out the first few.
func list[T any](items []T, noun string, more bool, format func(T) string) string {
	var first []string
	for _, item := range items[:min(len(items), listed)] {
		first = append(first, format(item))
	}
	return count(len(items), noun, more) + when(len(items) > 0, ": ") + strings.Join(first, "; ") + when(len(items) > listed, "; ...")
}

//go:build !linux

package bdd

func table[T any](length int) []T { return make([]T, length) }

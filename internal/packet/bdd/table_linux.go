package bdd

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// table returns a slice that will be read at random. A large one asks for huge pages, with which that
// is far quicker.
func table[T any](length int) []T {
	const hugePage = 2 << 20
	t := make([]T, length)
	if size := length * int(unsafe.Sizeof(t[0])); size >= hugePage {
		_ = unix.Madvise(unsafe.Slice((*byte)(unsafe.Pointer(&t[0])), size), unix.MADV_HUGEPAGE) // only a hint
	}
	return t
}

// Package guest runs tests in Debian's kernel under qemu, for the modules that many machines lack. On
// systems other than Linux it is empty.
package guest

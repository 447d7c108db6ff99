// Package structure holds the tests of the project's shape: which package may import which, what the
// public packages promise, and that the code builds for other systems.
package structure

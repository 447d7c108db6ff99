// Package inject turns faults on and off, and holds each on a lease that ends with the process.
package inject

// Package netns makes and enters Linux network namespaces. On other systems it is empty.
package netns

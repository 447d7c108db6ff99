// Package netnstest gives tests network namespaces of their own. On systems other than Linux it is empty.
package netnstest

// Package tracefile keeps a trace's blocks of events and its cache in a bbolt file, and lets other
// processes reach a file that is being written. What a block holds is for package traces to say.
package tracefile

// Package monitor turns every source, live or saved, into events. [Open] reads captures, dumps and
// traces; a [Recording] watches running switches and routers, on Linux.
package monitor

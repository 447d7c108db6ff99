// Package snapshot saves a machine's switches and routers as a folder of dumps.
package snapshot

import "time"

// ManifestName is the name of the file that holds a snapshot's Manifest, as JSON.
const ManifestName = "snapshot.json"

// A Manifest says where and when a snapshot was taken.
type Manifest struct {
	Time time.Time `json:"time"`
	// Machine is also the NODE in the names of the files of the machine's own namespace.
	Machine string `json:"machine"`
	// Named says that the user chose the machine's name. Otherwise it is the host name, which
	// namespaces and cloned machines share.
	Named bool `json:"named,omitempty"`
	// Kernel identifies the running kernel, and Namespaces each router's namespace within it.
	// Snapshots taken in different namespaces of one kernel see the same named namespaces.
	Kernel     string            `json:"kernel,omitempty"`
	Namespaces map[string]uint64 `json:"namespaces,omitempty"`
	// Missing says what could not be read.
	Missing []string `json:"missing,omitempty"`
	// Files lists the dumps that were written.
	Files []string `json:"files"`
}

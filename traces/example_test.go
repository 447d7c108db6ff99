package traces_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/med/med/traces"
)

func Example() {
	folder, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "lab.med")

	err = traces.Append(path, traces.Event{Node: "s1", Kind: traces.Disconnect, Data: []byte("power cut")})
	if err != nil {
		log.Panic(err)
	}

	trace, err := traces.Open(path)
	if err != nil {
		log.Panic(err)
	}
	defer trace.Close()
	for event, err := range trace.Events(0) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Printf("@%d %s: %s\n", event.ID, event.Node, event.Data)
	}
	// Output: @1 s1: power cut
}

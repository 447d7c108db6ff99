package network_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/med/med/network"
)

// A topology is written in JSON as the med command prints it.
func Example() {
	var topology network.Topology
	if err := json.Unmarshal([]byte(`{"links": [["s1:2", "r1:eth0"]]}`), &topology); err != nil {
		log.Fatal(err)
	}
	for _, end := range topology.Links[0] {
		fmt.Println("port", end.Port, "of", end.Node)
	}
	// Output:
	// port 2 of s1
	// port eth0 of r1
}

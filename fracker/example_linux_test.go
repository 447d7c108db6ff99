package fracker_test

import (
	"fmt"
	"log"
	"time"

	"github.com/med/med/fracker"
	"github.com/med/med/network"
)

// One of three devices behind r1's eth1 dies, for half a minute at most.
func ExampleStart() {
	injection, err := fracker.Start(network.Fault{
		Interfaces: []string{"eth1"}, Direction: network.In,
		Share: 1.0 / 3, Seed: 42,
		Impairment: network.Impairment{Loss: 1},
		For:        network.Duration(30 * time.Second),
	}, fracker.Options{Namespace: "r1"})
	if err != nil {
		log.Fatal(err)
	}
	<-injection.Done()
	if status, err := injection.Status(); err == nil {
		fmt.Println(status.Readings[0].Dropped, "packets were dropped")
	}
}

func ExampleCheck() {
	_, err := fracker.Check(network.Fault{
		Interfaces: []string{"eth1"}, Direction: network.In, Share: 1,
		Impairment: network.Impairment{Loss: 1},
	}, fracker.Options{})
	fmt.Println(err)
	// Output: for: every fault has an end, after more than 0s and at most 168h
}

// Package ovswatch records a running Open vSwitch from the side, and changes nothing in it.
//
// It must not add itself as a controller: adding the first or removing the last wipes a bridge's
// flows. Instead each bridge has a session on its management socket, where a flow monitor reports
// what every other connection does, and the database is read for what OpenFlow does not tell.
package ovswatch

// Package frr runs FRR's daemons on a router of a lab.
package frr

// Package ovstest gives a test an Open vSwitch of its own. On systems other than Linux it is empty.
package ovstest

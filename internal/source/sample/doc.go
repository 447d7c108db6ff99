// Package sample records what nodes do with data packets: some of those packets, from the kernel on
// Linux and from switches that send sFlow, and the counters of their interfaces.
package sample

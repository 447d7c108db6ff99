// Package sample records some of the data packets that nodes handle: from the kernel, on Linux, and
// from switches that send sFlow.
package sample

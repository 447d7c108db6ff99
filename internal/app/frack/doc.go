// Package frack runs experiments with faults, and notes each fault in the recordings that watch its node.
package frack

// Package reference holds the tests that compare the forwarding model with what it models: Open
// vSwitch's ofproto/trace on random pipelines, and the kernel's route lookups on random routers.
//
// MED_PACKETS sets how many packets each comparison tries, and MED_SEED its first seed. A failure
// names the seed of its own network, so that both together repeat it. MED_PACKETS_PER_SEED sends
// more packets through each pipeline, which is faster than making more pipelines.
package reference

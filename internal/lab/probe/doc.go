// Package probe sends one real packet through a lab, and works out where it went from what the
// interfaces saw and what the rules counted. It knows nothing of the forwarding model.
package probe

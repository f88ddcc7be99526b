// Package history has only tests: a seeded simulation of whole histories of a cluster, in which provisioners, an
// operator and outages act at the same time, and invariants are checked from the simulator's own state.
// docs/testing.md says how to run it, and how to add an actor or an invariant.
package history

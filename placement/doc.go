// Package placement chooses the node, the template copy and the storages of a new VM together, and explains every
// refusal. It is pure: the same [Snapshot], [Policy] and [Request] give the same [Decision], in whatever order their
// lists come.
//
// # One VM, or many
//
// [Place] and [PlaceAll] answer one question. A program that creates VMs concurrently keeps a [Ledger], which counts
// each decision until its VM shows in a snapshot.
//
// # Limits and ranking
//
// A node must pass every hard limit: the request's [Rules], being online and out of maintenance, CPUs, memory, bridges,
// PCI mappings, the policy's filters, and a way to get the disks there that the server accepts. Otherwise it gets a
// [Reason]. The nodes that pass are ranked by the group's rule, then by score, then by the cost of the route.
//
// # Missing figures
//
// What a snapshot does not know is not held against a node. The decision lists it under Unchecked, unless
// [Policy].Strict turns it into a refusal.
package placement

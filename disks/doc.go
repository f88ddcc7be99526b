// Package disks models the drives of a Proxmox VM or container without loss, and plans changes that neither lose nor
// duplicate one. It is pure: no network, no files.
//
// # Drives
//
// A [Drive] is the value of one [Slot]. It keeps the text that it was parsed from, so unknown options survive and an
// edit changes only what it names. A [Set] is all the drives of a config.
//
// # Wants and plans
//
// A [Want] says how a disk should be, and [NewPlan] turns wants into steps. A larger size grows the volume in place, a
// smaller one is an error, and nothing is detached or destroyed unless a want names its volume. A plan depends on the
// config alone, so a run that was cut off is finished by planning again, and after that the plan is empty.
//
// # Containers
//
// A container has a [Mount] in each [MountSlot], and [Mounts] is all of them. [NewMountPlan] turns each [MountWant] into
// steps, with the same guarantees. It never writes a bind mount or a device.
//
// # Applying a plan
//
// ApplyDisks and ApplyMounts in package proxmox carry a plan out.
package disks

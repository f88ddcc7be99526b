// Package disks models the drives of a Proxmox VM without loss, and plans changes that neither lose nor duplicate one.
// It is pure: no network, no files.
//
// A [Drive] is the value of one [Slot]. It keeps the text that it was parsed from, so unknown options survive and an
// edit changes only what it names. A [Set] is all the drives of a config.
//
// A [Want] says how a disk should be, and [NewPlan] turns wants into steps. A larger size grows the volume in place, a
// smaller one is an error, and nothing is detached or destroyed unless a want names its volume. A plan depends on the
// config alone, so a run that was cut off is finished by planning again, and after that the plan is empty.
//
// ApplyDisks in package proxmox carries a plan out.
package disks

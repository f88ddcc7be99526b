// Package qemuconf knows the keys of a VM's config in Proxmox VE 8.4 and 9: which exist, which values they take,
// which values mean the same, and who may write them. Keys and values are in Proxmox's own spelling, and an empty
// value stands for an absent key. The package is pure.
package qemuconf

// Package pvekit is the map of a Go SDK for provisioning VMs on Proxmox VE 8 and 9. It holds no code.
//
// Start with the highest package that does your job. Each imports only from those after it:
//
//   - [github.com/pvekit/pvekit/proxmox/provision] brings a VM to its spec, from any half-finished state.
//   - [github.com/pvekit/pvekit/proxmox/guest] tells whether a guest came up, and if not, why.
//   - [github.com/pvekit/pvekit/proxmox/snippets] writes cloud-init snippets over SFTP.
//   - [github.com/pvekit/pvekit/proxmox] is the typed REST client, with node-aware upload.
//
// Three packages are pure: no network, no files, no goroutines. Each can be used alone:
//
//   - [github.com/pvekit/pvekit/disks] models drives without loss, and plans changes to them.
//   - [github.com/pvekit/pvekit/cloudinit] builds, combines and lints seeds.
//   - [github.com/pvekit/pvekit/placement] chooses node, template and storage.
//
// [github.com/pvekit/pvekit/proxmox/proxmoxtest] stands apart. It is a simulated cluster that speaks real HTTPS, for
// tests of any Proxmox client.
package pvekit

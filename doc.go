// Package pvekit is the map of a Go SDK for provisioning VMs and containers on Proxmox VE 8 and 9. It holds no code.
//
// Start with the highest package that does your job. Each imports only from those after it:
//
//   - [github.com/pvekit/pvekit/proxmox/fleet] scales, rolls and drains many guests.
//   - [github.com/pvekit/pvekit/proxmox/templates] turns a vendor's cloud image into a template for every node.
//   - [github.com/pvekit/pvekit/proxmox/provision] brings a VM or a container to its spec, from any half-finished state.
//   - [github.com/pvekit/pvekit/proxmox/guest] tells whether a guest came up, and if not, why.
//   - [github.com/pvekit/pvekit/proxmox/snippets] writes cloud-init snippets over SFTP.
//   - [github.com/pvekit/pvekit/proxmox/inventory] is a shared cache of the cluster's guests, with a watch.
//   - [github.com/pvekit/pvekit/proxmox/api] has, in the packages below it, a generated method for every endpoint.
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
//
// The manual is in the folder docs. Begin with getting-started.md.
package pvekit

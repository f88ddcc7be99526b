// Package snippets writes cloud-init snippets to Proxmox VE nodes over SFTP, since the API takes none.
//
// Prefer a seed ISO where you can: it needs only an API token. Snippets need an SSH login on the node, that may
// write to the storage's snippets directory.
//
// A [Writer] asks the API where a storage keeps its snippets and where a node is, verifies the node's host key, and
// replaces files atomically. The files and the VM's cicustom value come from
// [github.com/pvekit/pvekit/cloudinit.Seed.Snippets].
//
// A bad option or argument is a [proxmox.ErrInvalid], and the API's errors pass through.
//
// The provisioner takes any value with a method like [Writer.WriteSnippet], so another transport can stand in.
package snippets

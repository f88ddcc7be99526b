// Package templates turns a vendor's cloud image into a template within reach of every node, and removes the versions
// that nothing uses any more.
//
// # Images
//
// An [Image] is a qcow2, raw or vmdk file at a URL or a path, plain or packed with xz, bzip2, gzip or zstd. Proxmox does
// not unpack an image for an API token, so this process fetches it, verifies it, unpacks it and uploads it.
//
// # Versions and copies
//
// Each image is a version of the template. [Manager.Ensure] makes one copy of it on shared storage, or else one on each
// node, and leaves other versions as they are. [Template.Source] names exactly one version, so a VM of an older one
// shows in its plan as needing a replacement. [Manager.Prune] removes the old ones.
//
// # Plans and controllers
//
// [Manager.Plan] and [Manager.Preflight] write nothing. [Manager.Reconcile] takes one step, and waits for no transfer.
//
// Every call is safe to kill and run again: the cluster is the only state.
package templates

// Package acceptance checks the SDK against a whole cluster, through its public packages:
//
//	PVEKIT_VMID_RANGE=7000-7049 go test -tags acceptance ./internal/acceptance
//
// It uses the cluster that the PROXMOX_* variables name, and without PROXMOX_URL the simulator. It touches only what
// it made, and removes that again. See docs/acceptance.md.
package acceptance

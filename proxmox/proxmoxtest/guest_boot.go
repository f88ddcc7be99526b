package proxmoxtest

// runningGuest is what runs inside a VM.
type runningGuest struct{}

// bootGuest is told that QEMU has started or was reset.
func (c *Cluster) bootGuest(v *vm) { v.guest = &runningGuest{} }

// haltGuest is told that the guest has stopped running.
func (c *Cluster) haltGuest(v *vm) { v.guest = nil }

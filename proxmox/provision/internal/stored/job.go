package stored

// Move is a move of a built guest that has begun.
type Move struct {
	From, To string
	Storage  string // that its local disks had, if the move gives them another
	// Slot and ISO are the drive of a local seed, which is empty while the guest migrates.
	Slot, ISO string
	Back      bool // it does not start on To, and is to return to From
}

// Restore is the restore that has made a guest.
type Restore struct {
	Archive string // fingerprint of its volume ID
	At      int    // in Unix time
	Copied  bool   // Proxmox has done its part, and the rest is yet to be done
	// Fixes has what a key of the config is yet to be set to: a drive that the archive lacks, or "-" for an empty slot.
	Fixes map[string]string
}

// HARulePrefix begins the name of each HA rule of an owner.
func HARulePrefix(owner string) string { return filePrefix + Fingerprint(owner) + "-" }

// HARuleName names the HA rule of a group.
func HARuleName(owner, group string) string { return HARulePrefix(owner) + Fingerprint(group) }

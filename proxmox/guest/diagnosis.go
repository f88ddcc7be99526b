package guest

import (
	"slices"
	"strings"
)

// Cause names a clue, for programs. More may be added.
type Cause string

// What can be seen.
const (
	CauseStopped         Cause = "stopped"          // the VM does not run
	CausePaused          Cause = "paused"           // QEMU runs, but the guest's CPUs do not
	CauseIOError         Cause = "io-error"         // QEMU paused the VM on a disk error
	CauseNoBootDisk      Cause = "no-boot-disk"     // the boot order names no disk
	CauseStorageFull     Cause = "storage-full"     // a storage with one of the VM's disks is full, or nearly so
	CauseStorageInactive Cause = "storage-inactive" // such a storage is not mounted or connected
	CauseLoginPrompt     Cause = "login-prompt"     // the console shows that the system has booted
	CauseAgentDisabled   Cause = "agent-disabled"   // the VM's config enables no agent
	CauseAgentSilent     Cause = "agent-silent"     // the agent is enabled and does not answer
	CauseNoAddress       Cause = "no-address"       // the agent answers, and no configured NIC has an address
	CauseInitramfs       Cause = "initramfs"        // the console shows an initramfs or dracut prompt
	CauseKernelPanic     Cause = "kernel-panic"     // the console shows a kernel panic
	CauseEmergencyMode   Cause = "emergency-mode"   // the console shows systemd's emergency mode
	CauseCloudInit       Cause = "cloud-init"       // cloud-init failed, warned or is still running
	CauseNoSeed          Cause = "no-seed"          // cloud-init found no seed, or none is attached
	CauseFileMissing     Cause = "file-missing"     // cloud-init finished without a file that it should write
)

// What can only be guessed.
const (
	CauseAgentMissing Cause = "agent-missing" // the image probably has no agent
	CauseHiddenBus    Cause = "hidden-bus"    // the guest may have no driver for the bus of its seed or boot disk
	CauseBadSeed      Cause = "bad-seed"      // the attached ISO may be no valid seed
	CausePoolZeroing  Cause = "pool-zeroing"  // an LVM-thin pool without zeroing may have damaged the partition table
)

// failure says what a cause that ends a boot means.
func (c Cause) failure() string {
	switch c {
	case CauseInitramfs:
		return "the boot stopped at an initramfs prompt, so the guest could not mount its root file system"
	case CauseKernelPanic:
		return "the boot ended in a kernel panic"
	case CauseEmergencyMode:
		return "the boot stopped in emergency mode, most often over an entry in /etc/fstab"
	case CauseNoSeed:
		return "cloud-init found no seed, so nothing was applied"
	}
	return string(c)
}

// Clue is one observation or guess.
type Clue struct {
	// Cause is the kind of clue, for programs.
	Cause Cause
	// Message is for people, and holds nothing that the guest wrote.
	Message string
}

// String returns the message.
func (c Clue) String() string { return c.Message }

// Diagnosis says why a guest may not have come up.
type Diagnosis struct {
	// Seen holds facts, read from Proxmox or the guest.
	Seen []Clue
	// Guessed holds possible causes that fit the facts. None is confirmed.
	Guessed []Clue
	// Unchecked says what could not be looked at, and why.
	Unchecked []string
	// Output is the relevant part of cloud-init's log if that could be read, else the end of the console.
	Output Output
}

// Has reports whether the cause was seen or guessed.
func (d Diagnosis) Has(cause Cause) bool {
	is := func(f Clue) bool { return f.Cause == cause }
	return slices.ContainsFunc(d.Seen, is) || slices.ContainsFunc(d.Guessed, is)
}

// String returns one line for each clue, without Output.
func (d Diagnosis) String() string {
	if lines := d.lines(); len(lines) > 0 {
		return strings.Join(lines, "\n")
	}
	return "Nothing wrong was found."
}

// clauses returns the findings as the end of a one-line message.
func (d Diagnosis) clauses() string {
	return strings.Join(append([]string{""}, d.lines()...), ". ")
}

func (d Diagnosis) lines() []string {
	var lines []string
	for _, f := range d.Seen {
		lines = append(lines, "Seen: "+f.Message)
	}
	for _, f := range d.Guessed {
		lines = append(lines, "Possible cause: "+f.Message)
	}
	for _, text := range d.Unchecked {
		lines = append(lines, "Not checked: "+text)
	}
	return lines
}

package proxmoxtest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

// GuestScript says how the guests of some VMs behave. Without one a guest is [GuestHealthy].
type GuestScript struct {
	// Name and VMID choose the VMs. With neither, the script is for all. Of several that match, the last one counts. A
	// container's name is its host name.
	Name string
	VMID int
	// Boots has one entry for each boot, and the last repeats. Boots are counted by VMID if that is set and otherwise by
	// name, so a VM that is destroyed and made again goes on to the next entry.
	Boots []Guest
}

// Guest is one boot. Its agent answers half-way through, if the VM's config enables one, and cloud-init finishes at the
// end. A VM with no disk to boot from stays silent, whatever the script.
//
// A container has its static addresses half-way through, and those from DHCP at the end. Of the other fields it reads
// Addresses and Outcome: [GuestNetworkFailed] leaves it without addresses, and with an outcome that stops the boot, such
// as [GuestEmergencyMode], it also ignores a request to shut down.
type Guest struct {
	// Outcome is how the boot ends.
	Outcome GuestOutcome
	// OS is the system that reads the seed. The outcomes of cloud-init are for the zero value.
	OS GuestOS
	// BootTime replaces [Timing.Boot]. A console shows only what is printed while someone listens, so without BootTime
	// an outcome that shows only there takes at least a second.
	BootTime time.Duration
	// Output is what the guest's runcmd prints, to cloud-init's output log and to the console.
	Output string
	// Files, by path, appear at the end of the boot, as Cluster API's bootstrap marker does.
	Files map[string]string
	// Addresses replaces those of the NICs that it names, such as "net0". An empty list leaves a NIC without one. Others
	// get the static addresses of the seed, or else one IPv4 and one IPv6 address from the documentation ranges.
	Addresses map[string][]netip.Prefix
	// Containers adds a container bridge with an address, and an interface with none. Neither is in the VM's config.
	Containers bool
	// NoAHCI hides a seed on SATA, or on IDE in a q35 machine, as Debian 12's cloud kernel does. A seed on the default
	// LSI controller is always hidden, unless the guest boots from there.
	NoAHCI bool
	// Blocked names agent commands that the guest refuses, such as "guest-file-open".
	Blocked []string
	// OldAgent names the frozen state when it refuses a command during a backup or snapshot. A newer agent uses the words
	// that it has for a blocked command.
	OldAgent bool
	// Exec runs a command for the agent, and returns false to leave it to the simulator, which knows cat, echo, test -e,
	// true, false and cloud-init status. It must not call the cluster.
	Exec func(command []string, stdin []byte) (GuestCommand, bool)
}

// GuestCommand is the result of a command in a guest.
type GuestCommand struct {
	// ExitCode is its exit status.
	ExitCode int
	// Signal, if set, is what killed it.
	Signal int
	// Stdout and Stderr are what it prints.
	Stdout, Stderr string
	// Time is how long it runs.
	Time time.Duration
}

// GuestOutcome is how a boot ends.
type GuestOutcome string

// The outcomes. Those of cloud-init need a seed that the guest can see; without one it finds none, and the NICs stay
// down.
const (
	GuestHealthy       GuestOutcome = ""               // cloud-init is done
	GuestDeprecated    GuestOutcome = "deprecated"     // done, but "degraded" and exit code 2 over a deprecated key
	GuestDegraded      GuestOutcome = "degraded"       // done, with a warning about unknown keys
	GuestRuncmdFailed  GuestOutcome = "runcmd-failed"  // the last runcmd entry fails
	GuestModuleFailed  GuestOutcome = "module-failed"  // an early module fails, and the last stage never ends
	GuestNetworkFailed GuestOutcome = "network-failed" // the seed names a NIC that is not there
	GuestStillRunning  GuestOutcome = "still-running"  // cloud-init never ends
	GuestNoSeed        GuestOutcome = "no-seed"        // cloud-init finds no seed, even if one is attached
	GuestNoMetaData    GuestOutcome = "no-meta-data"   // cloud-init says done, but used no datasource
	GuestNoCloudInit   GuestOutcome = "no-cloud-init"  // healthy, without cloud-init, as Talos is
	GuestAgentBlocked  GuestOutcome = "agent-blocked"  // healthy, but exec and file calls are refused, as on RHEL
	GuestNoAgent       GuestOutcome = "no-agent"       // healthy, but no agent is installed
	GuestInitramfs     GuestOutcome = "initramfs"      // no root file system: Debian's prompt
	GuestDracut        GuestOutcome = "dracut"         // no root file system: dracut's prompt
	GuestKernelPanic   GuestOutcome = "kernel-panic"   // the kernel panics
	GuestEmergencyMode GuestOutcome = "emergency-mode" // systemd stops in emergency mode
	GuestIOError       GuestOutcome = "io-error"       // QEMU pauses the VM on its first write
)

func (o GuestOutcome) valid() bool {
	return o.lastWords() != "" || slices.Contains([]GuestOutcome{
		GuestHealthy, GuestDeprecated, GuestDegraded, GuestRuncmdFailed, GuestModuleFailed, GuestNetworkFailed,
		GuestStillRunning, GuestNoSeed, GuestNoMetaData, GuestNoCloudInit, GuestAgentBlocked, GuestNoAgent, GuestIOError,
	}, o)
}

// lastWords is what the console shows of a boot that stops before the agent starts.
func (o GuestOutcome) lastWords() string {
	switch o {
	case GuestInitramfs:
		return "Gave up waiting for root file system device.  Common problems:\n - Boot args (cat /proc/cmdline)\n" +
			"ALERT!  LABEL=root does not exist.  Dropping to a shell!\n(initramfs) "
	case GuestDracut:
		return "Warning: /dev/disk/by-label/root does not exist\n\nGenerating \"/run/initramfs/rdsosreport.txt\"\n\n" +
			"Entering emergency mode. Exit the shell to continue.\n\ndracut:/# "
	case GuestKernelPanic:
		return "[    1.204518] Kernel panic - not syncing: VFS: Unable to mount root fs on unknown-block(0,0)\n"
	case GuestEmergencyMode:
		return "[\x1b[0;1;38;5;185mDEPEND\x1b[0m] Dependency failed for local-fs.target - Local File Systems.\n" +
			"You are in emergency mode. After logging in, type \"journalctl -xb\" to view\nsystem logs.\n"
	}
	return ""
}

type script struct {
	GuestScript
	booted map[string]int
}

// ScriptGuest adds a script for the boots to come.
func (c *Cluster) ScriptGuest(s GuestScript) error {
	c.enter()
	defer c.leave()
	if err := c.addScript(s); err != nil {
		return fmt.Errorf("proxmoxtest: %w", err)
	}
	return nil
}

func (c *Cluster) addScript(s GuestScript) error {
	if len(s.Boots) == 0 {
		return errors.New("a guest script needs at least one entry in Boots")
	}
	s.Boots = slices.Clone(s.Boots)
	for i, g := range s.Boots {
		if !g.Outcome.valid() {
			return fmt.Errorf("unknown guest outcome %q", g.Outcome)
		}
		if !g.OS.valid() {
			return fmt.Errorf("unknown guest system %q", g.OS)
		}
		s.Boots[i].Files, s.Boots[i].Addresses = maps.Clone(g.Files), maps.Clone(g.Addresses)
	}
	c.guests.scripts = append(c.guests.scripts, &script{GuestScript: s, booted: map[string]int{}})
	return nil
}

// nextBoot takes the VM's next entry from the script that matches it.
func (c *Cluster) nextBoot(v *vm) Guest {
	name := cmp.Or(v.config["hostname"], v.config["name"])
	for _, s := range slices.Backward(c.guests.scripts) {
		if s.Name != "" && s.Name != name || s.VMID != 0 && s.VMID != v.id {
			continue
		}
		key := cmp.Or(name, strconv.Itoa(v.id))
		if s.VMID != 0 {
			key = ""
		}
		n := min(s.booted[key], len(s.Boots)-1)
		s.booted[key]++
		return s.Boots[n]
	}
	return Guest{}
}

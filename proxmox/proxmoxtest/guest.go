package proxmoxtest

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"
)

// Boot is a VM at the moment it is switched on.
type Boot struct {
	// VMID is the VM that starts.
	VMID int
	// Config holds the keys as the API spells them.
	Config map[string]string
	// Media holds, by slot, the bytes of each attached ISO whose contents the cluster has kept.
	Media map[string][]byte
}

// Machine is what runs inside a started VM. [Config.Hypervisor] can supply a real one.
type Machine interface {
	// Agent sends one command in the QEMU guest agent's JSON protocol and returns the reply. An error means that none
	// came. Calls may overlap.
	Agent(ctx context.Context, command []byte) (reply []byte, err error)
	// Console copies what the guest prints on its serial port from now on, until ctx ends.
	Console(ctx context.Context, w io.Writer)
	// Stop switches it off. It is called once, when the VM or the cluster stops.
	Stop()
}

// guestState is the state of what runs inside the VMs.
type guestState struct {
	// alive ends when the cluster closes.
	alive          context.Context
	hypervisor     func(Boot) Machine
	scripts        []*script
	noTokenConsole bool
	// hosts numbers the NICs by MAC, so that each keeps its addresses over reboots.
	hosts     map[string]int
	terminals map[terminalKey]*terminal
}

// runningGuest is one boot of a VM.
type runningGuest struct {
	Machine
	alive context.Context
	halt  context.CancelFunc
	// hasAgent says whether QEMU was started with the agent's channel.
	hasAgent bool
	// frozen says that the guest's file systems are.
	frozen bool
	// pingTime is how long a silent agent is awaited.
	pingTime time.Duration
	// serial is held by the one client that QEMU's serial socket serves.
	serial chan struct{}
}

// setUpGuests comes before the first VM is added, since that may be running.
func (c *Cluster) setUpGuests(cfg Config) error {
	alive, cancel := context.WithCancel(context.Background())
	c.running.Go(func() {
		<-c.closed
		cancel()
	})
	c.guests = guestState{
		alive: alive, hypervisor: cfg.Hypervisor, noTokenConsole: cfg.NoTokenConsole,
		hosts: map[string]int{}, terminals: map[terminalKey]*terminal{},
	}
	return addEach(cfg.Guests, c.addScript)
}

func guestRoutes() []route { return slices.Concat(agentRoutes(), consoleRoutes()) }

// bootGuest starts what runs inside a VM, in place of what ran there before.
func (c *Cluster) bootGuest(v *vm) {
	c.haltGuest(v)
	g := &runningGuest{hasAgent: v.file.Option("agent").On("enabled"), serial: make(chan struct{}, 1)}
	g.alive, g.halt = context.WithCancel(c.guests.alive)
	v.guest = g
	if c.guests.hypervisor != nil {
		g.Machine = c.guests.hypervisor(Boot{VMID: v.id, Config: maps.Clone(v.config), Media: c.media(v)})
	}
	if g.Machine == nil {
		g.Machine, g.pingTime = c.scriptedMachine(v), c.timing.Ping
		return
	}
	g.pingTime = realPingTime
	c.running.Go(func() {
		<-g.alive.Done()
		g.Stop()
	})
}

func (c *Cluster) haltGuest(v *vm) {
	if v.guest != nil {
		v.guest.halt()
		v.guest = nil
	}
}

func (c *Cluster) media(v *vm) map[string][]byte {
	media := map[string][]byte{}
	for slot, drive := range v.file.Drives(v.config) {
		if data := c.fileData(v.node, drive.File()); drive.IsTray() && data != nil {
			media[slot] = data
		}
	}
	return media
}

// fileData returns a copy of a file's contents, or nil when they are not known.
func (c *Cluster) fileData(node, id string) []byte {
	if file, err := c.volume(node, id); err == nil && file != nil {
		return slices.Clone(file.data)
	}
	return nil
}

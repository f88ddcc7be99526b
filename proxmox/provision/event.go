package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox"
)

// Phase is what is being done to a VM. More may be added.
type Phase string

// The phases, in their usual order.
const (
	PhaseLocating    Phase = "locating"
	PhaseCreating    Phase = "creating"
	PhaseConfiguring Phase = "configuring"
	PhaseMigrating   Phase = "migrating"
	PhaseDisks       Phase = "preparing disks"
	PhaseSeeding     Phase = "seeding"
	PhaseStarting    Phase = "starting"
	PhaseBooting     Phase = "booting"
	PhaseStopping    Phase = "stopping"
	PhaseDestroying  Phase = "destroying"
	PhaseBackingUp   Phase = "backing up"
	PhaseRestoring   Phase = "restoring"
	PhaseDone        Phase = "done"
)

// Event is a step that begins, or a wait. It holds no secret.
type Event struct {
	Name    string        // of the spec
	Ref     proxmox.VMRef // zero until there is one
	Phase   Phase         // to which the step or the wait belongs
	Message string        // for people; its wording may change
	// Warning marks what deserves a look although the run goes on: a lint finding, a task's warning, a retry.
	Warning bool
}

// String gives the event as a line of a log.
func (e Event) String() string {
	if e.Warning {
		return e.Name + ": warning: " + e.Message
	}
	return e.Name + ": " + e.Message
}

func (p *Provisioner) emit(ctx context.Context, e Event) {
	if p.events != nil && p.eventMu.acquire(ctx) == nil {
		defer p.eventMu.release()
		p.events(ctx, e)
	}
}

package provision

import (
	"context"
	"fmt"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// step is one write, with what Plan shows of it. Making one has no effect.
type step struct {
	phase   Phase
	changes []Change
	summary string // for events; the first change's description if unset
	// variant tells apart steps that read alike, so that they do not count as one that keeps being undone.
	variant string
	// writes and disk are what the step does to the config and to a disk, for the dry run.
	writes []proxmox.ConfigChange
	disk   disks.Step
	// storageLockKey names the storage whose lock the step's task takes.
	storageLockKey string
	// harm is set for every step that stops or destroys, and sends it through the gate.
	harm *harm
	// frees is checked once the step is over.
	frees *stored.Freeing
	do    func(context.Context, env) (result, error)
}

func (s step) String() string {
	if s.summary != "" || len(s.changes) == 0 {
		return s.summary
	}
	return s.changes[0].Description
}

// harm is what a step does that cannot be taken back.
type harm struct {
	kind    claim.Harm
	guest   claim.Guest      // as it was when the step was chosen
	deletes []disks.VolumeID // volumes that are lost with this step, or with the destroy that it prepares
}

// result is all that a step tells the engine. It counts beside an error too.
type result struct {
	tasks []proxmox.UPID // that the step started
	stale staleness
	made  proxmox.VMRef // the guest that the step has tried to create
	wait  *wait         // the step was not taken, and is to be chosen again after this
}

// started is the result of a request that starts a task.
func started(task proxmox.UPID, err error) (result, error) {
	if err != nil || task == proxmox.NoTask {
		return result{}, err
	}
	return result{tasks: []proxmox.UPID{task}}, nil
}

// staleness is how much must be read again. The guest's config always is.
type staleness int

const (
	staleConfig staleness = iota
	stalePower            // also its status, and whether it is ready
	staleAll              // also which guest is ours, and where it is
)

// wait is a reason to do nothing yet.
type wait struct {
	phase Phase
	what  string         // completes "waiting for"
	tasks []proxmox.UPID // of others, whose end ends the wait
	limit time.Duration  // for a blocking call; zero means maxWait
}

func waitFor(phase Phase, format string, args ...any) *wait {
	return &wait{phase: phase, what: fmt.Sprintf(format, args...)}
}

// on makes the wait last until the tasks have ended.
func (w *wait) on(tasks []proxmox.UPID) *wait {
	w.tasks = tasks
	return w
}

func (w *wait) atMost(limit time.Duration) *wait {
	w.limit = limit
	return w
}

func (w *wait) String() string { return "waiting for " + w.what }

// action is what a look at the cluster calls for: a step or a wait. The zero value means that nothing is left to do.
type action struct {
	step *step
	wait *wait
}

func (a action) isDone() bool { return a.step == nil && a.wait == nil }

func take(s step) action { return action{step: &s} }

// env is what steps and drivers get to work with. It gives no access to the run's state.
type env struct {
	p      *Provisioner
	client *proxmox.Client
	reporter
	blocking bool // the call waits for the end, as Ensure does
	// uploadsInBackground says that the call must return while an image is sent.
	uploadsInBackground bool
}

// reporter tells the caller what is going on.
type reporter interface {
	// enter sets the phase that errors name.
	enter(Phase)
	say(ctx context.Context, phase Phase, message string)
	warn(ctx context.Context, format string, args ...any)
}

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
	mount  disks.MountStep // the same, of a container
	// allocates is the space that it takes, other than by disk.
	allocates []allocation
	// storageLockKey names the storage whose lock the step's task takes.
	storageLockKey string
	// harm is set for every step that stops or destroys, and sends it through the gate.
	harm *harm
	// afterPredecessor is set for a step that a successor takes only once the guest that it replaces is gone.
	afterPredecessor bool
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

// searchAfter has the search for the guest begin again after a step.
func searchAfter(s step) step {
	do := s.do
	s.do = func(ctx context.Context, e env) (result, error) {
		res, err := do(ctx, e)
		res.stale = staleAll
		return res, err
	}
	return s
}

// wait is a reason to do nothing yet.
type wait struct {
	phase  Phase
	what   string         // completes "waiting for"
	tasks  []proxmox.UPID // of others, whose end ends the wait
	limit  time.Duration  // for a blocking call; zero means maxWait
	queued bool           // the tasks have their turn before ours
	age    time.Duration  // how long it has lasted, if the cluster tells
}

func waitFor(phase Phase, format string, args ...any) *wait {
	return &wait{phase: phase, what: fmt.Sprintf(format, args...)}
}

// on makes the wait last until the tasks have ended.
func (w *wait) on(tasks []proxmox.UPID) *wait {
	w.tasks = tasks
	return w.asOldAs(tasks)
}

// asOldAs goes by the youngest of the tasks. A clock that is wrong only makes the pauses shorter or longer.
func (w *wait) asOldAs(tasks []proxmox.UPID) *wait {
	for i, task := range tasks {
		if age := time.Since(task.Started()); i == 0 || age < w.age {
			w.age = age
		}
	}
	return w
}

// inQueue marks a wait that shows progress, since each one is for other tasks than the last.
func (w *wait) inQueue() *wait {
	w.queued = true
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
	// cached says that what the driver is shown may be old. It must write nothing.
	cached bool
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

package provision

import (
	"cmp"
	"context"
	"fmt"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// journal is where a run stands. It reports changes as events.
type journal struct {
	p        *Provisioner
	name     string
	noun     noun.Noun
	ref      proxmox.VMRef
	progress stored.Progress
	message  string
	onBoot   func() // frees the run's place in a fleet
}

func (j *journal) phase() Phase { return cmp.Or(Phase(j.progress.Phase), PhaseLocating) }

func (j *journal) enter(phase Phase) {
	j.progress.Phase = string(phase)
	if phase == PhaseBooting && j.onBoot != nil {
		j.onBoot()
	}
}

// say records what the run is at, and reports it if that is news.
func (j *journal) say(ctx context.Context, phase Phase, message string) {
	if string(phase) != j.progress.Phase || message != j.message {
		j.p.emit(ctx, Event{Name: j.name, Ref: j.ref, Phase: phase, Message: message})
	}
	j.progress.Phase, j.message = string(phase), message
}

func (j *journal) warn(ctx context.Context, format string, args ...any) {
	j.p.emit(ctx, Event{Name: j.name, Ref: j.ref, Phase: j.phase(), Message: fmt.Sprintf(format, args...), Warning: true})
}

func (j *journal) failure(err error, permanent bool) *Error {
	return &Error{Name: j.name, Ref: j.ref, Phase: j.phase(), Err: err, noun: j.noun, permanent: permanent}
}

package provision

import (
	"context"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// ReleaseOptions are the optional arguments of [Provisioner.Release] and [Containers.Release].
type ReleaseOptions struct {
	// FreeAddress releases a VM although its address from a range is then handed out again, while its guest may still
	// use it. Take the address out of the range first.
	FreeAddress bool
}

// Release gives up the owner's VM of that name, and is the opposite of [Provisioner.TakeOver]. The mark and the
// provisioner's tags go, but for those of attached volumes, and the VM leaves the HA rule of its group. All else stays: its
// power, its name, its disks, its HA resource and its seed, which Sweep and Destroy spare while the VM uses it.
//
// It reads only the spec's Name, VMID and VMIDRange. It succeeds if the owner has no such VM.
func (p *Provisioner) Release(ctx context.Context, spec Spec, opts ReleaseOptions) error {
	r, err := p.newJobRun("Release", spec.identifying(), "", func(*fieldErrors) {})
	if err != nil {
		return err
	}
	return r.work(ctx, &vmRelease{vmRun: r, opts: opts})
}

// vmRelease is the job of releasing a VM.
type vmRelease struct {
	vmRun
	opts ReleaseOptions
}

func (*vmRelease) outcome() string { return "is not the owner's any more" }

func (j *vmRelease) next(ctx context.Context) (action, error) {
	c, w, err := j.finder.waitForCandidates(ctx)
	if w != nil || err != nil {
		return action{wait: w}, err
	}
	asDestroy := j.target
	asDestroy.op = opDestroy // for which it is no error that there is none
	if err := c.refusal(asDestroy); err != nil || len(c.Ours()) == 0 {
		return action{}, err
	}
	find := j.settled
	if m := c.Ours()[0].Mark; len(c.Ours()) == 1 && c.HasKept() && m.Adopted() && !m.Built { // it came unbuilt, and may go so
		find = j.onceIdle
	}
	t, w, err := find(ctx, c)
	if w != nil || err != nil {
		return action{wait: w}, err
	}
	s := &observed{vmRecord: t.record, cluster: t.cluster}
	switch m := s.Mark; {
	case m.Address != "" && !j.opts.FreeAddress:
		return action{}, invalid("%s has the address %s, which would be handed out again: take it out of the range, and set FreeAddress", s.Label(), m.Address)
	case m.Job != 0:
		return j.vm.finishJob(ctx, j.env(), s)
	case m.Restarting:
		return action{}, retry.Later.Errorf("%w: %s is in the middle of a restart, which Ensure finishes", worded(s.Noun, proxmox.ErrLocked), s.Label())
	case s.Hibernated():
		return action{}, retry.Later.Errorf("%w: %s is hibernated, so start it first", proxmox.ErrLocked, s.Label())
	case m.HARule:
		rules, _, err := j.p.haRules(ctx, j.p.client.HA)
		if steps := leaveHARules(rules, s.Guest, ""); len(steps) > 0 || err != nil {
			return firstOf(steps), err
		}
	}
	next := s.config.Clone()
	next.Description = stored.UserText(next.Description)
	next.Tags = slices.DeleteFunc(next.Tags, func(tag string) bool { // those of its volumes speak for it while its node is offline
		return stored.IsOwnTag(tag) && !strings.HasPrefix(tag, string(stored.VolumeTag))
	})
	release := writeStep(s, PhaseConfiguring, "take the owner mark and the tags off "+s.Label(), next)
	release.harm = &harm{kind: claim.Alters, guest: s.Guest}
	return take(release), nil
}

func firstOf(steps []step) action {
	if len(steps) == 0 {
		return action{}
	}
	return take(steps[0])
}

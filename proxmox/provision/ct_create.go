package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/noun"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// cloneStartTime is how long a template may have its lock before the clone's task shows.
const cloneStartTime = 5 * time.Second

func (d containerDriver) create(ctx context.Context, e env, l *listing, m stored.Mark, _ []*vmRecord) (action, error) {
	at, err := d.place(ctx, l)
	if err != nil {
		return action{}, err
	}
	made, dry, err := d.p.dryRunNew(ctx, d.spec, l, at, m)
	if err != nil {
		return action{}, err
	}
	if err := d.checked.report(ctx, e, dry); err != nil {
		return action{}, err
	}
	if at.template != nil && at.template.Lock != "" {
		if w, err := d.p.awaitSource(ctx, at.template); w != nil || err != nil {
			return action{wait: w}, err
		}
	}
	if made.archive.missing {
		return take(made.archive.fetchStep(l)), nil
	}
	return take(d.spec.createContainerStep(l, made)), nil
}

// dryRunNewContainer is dryRunNew for a container.
func (p *Provisioner) dryRunNewContainer(ctx context.Context, g *desired, l *listing, made *newVM) (*newVM, dryRun, error) {
	made.mark.Privileged, made.mark.Keys = g.container.Privileged, g.container.keysFingerprint()
	s, err := made.predict(g, l)
	if err != nil {
		return nil, dryRun{}, err
	}
	var steps []step
	if archive, ok := g.Source.(Archive); ok {
		made.archive, err = new(p.newFactReader(false)).findArchive(ctx, l, archive, made.at.Node)
		if made.archive.missing || err != nil { // it may have come since
			made.archive, err = new(p.newFactReader(true)).findArchive(ctx, l, archive, made.at.Node)
		}
	}
	if err == nil {
		anyID := *g
		anyID.VMID = 0 // the predicted container goes under a borrowed ID
		steps, err = anyID.steps(s)
	}
	if made.archive.missing {
		steps = slices.Insert(steps, 0, made.archive.fetchStep(l))
	}
	dry, err := p.checkOutcome(ctx, g.outcomeOf(s, made, steps, err))
	return made, dry, err
}

// newContainerConfig is what the create call sends. It has no tags, which a token that is limited to a pool may not give there.
func (g *desired) newContainerConfig(m stored.Mark) (*proxmox.ContainerConfig, error) {
	config := &proxmox.ContainerConfig{Hostname: g.Name, Description: m.Below(g.Description), Privileged: g.container.Privileged}
	return config, config.Overlay(g.container.config)
}

func (g *desired) createContainerStep(l *listing, made *newVM) step {
	at := made.at
	ref := proxmox.VMRef{Node: at.firstNode(), ID: made.mark.VMID}
	s := step{phase: PhaseCreating, summary: g.creation(at.Decision, ref.ID)}
	if at.Clone == nil {
		root, _ := at.Disk("rootfs")
		s.storageLockKey = l.storageKey(ref.Node, root.Storage)
	}
	s.do = func(ctx context.Context, e env) (result, error) {
		w, err := e.p.awaitTasksOf(ctx, PhaseCreating, noun.Container, ref.ID, []string{ref.Node, at.Node}, containerKind{}.changesGuest)
		if w != nil || err != nil {
			return result{wait: w}, err
		}
		e.p.placer.bind(g.key(), ref.ID)
		var res result
		if at.Clone != nil {
			res, err = g.cloneContainer(ctx, e, made)
		} else {
			res, err = started(g.createContainer(ctx, e, l, made, ref))
		}
		if res.wait == nil {
			res.made = ref
		}
		return res, err
	}
	return s
}

func (g *desired) createContainer(ctx context.Context, e env, l *listing, made *newVM, ref proxmox.VMRef) (proxmox.UPID, error) {
	config, err := g.newContainerConfig(made.mark)
	if err != nil {
		return "", err
	}
	s, err := made.predict(g, l)
	if err != nil {
		return "", err
	}
	source := proxmox.ContainerSource{
		Template: made.archive.volume, Mounts: g.mountWants(s), Password: g.container.Password, SSHAuthorizedKeys: g.container.SSHAuthorizedKeys,
	}
	return e.client.Containers.Create(ctx, proxmox.ContainerRef(ref), source, config, proxmox.CreateContainerOptions{Pool: g.Pool})
}

// cloneContainer waits while the source is being cloned, since Proxmox makes one clone of it at a time. Calls of one
// process take turns to look and ask, so that only another process can get there first.
func (g *desired) cloneContainer(ctx context.Context, e env, made *newVM) (result, error) {
	source, clone := made.at.template, made.at.Clone
	done, err := e.p.takeTurn(ctx, fmt.Sprint("clone ", source.Ref.ID))
	if err != nil {
		return result{}, err
	}
	defer done()
	if w, err := e.p.awaitSource(ctx, source); w != nil || err != nil {
		return result{wait: w}, err
	}
	template, _ := g.Source.(Template)
	task, err := e.client.Containers.Clone(ctx, source.containerRef(), made.mark.VMID, proxmox.CloneContainerOptions{
		Hostname: g.Name, Description: made.mark.Below(g.Description), Pool: g.Pool,
		Node: clone.Target, Linked: !clone.Full, Storage: clone.Storage, Snapshot: template.Snapshot,
	})
	if errors.Is(err, proxmox.ErrLocked) {
		return result{wait: queueFor(source)}, nil
	}
	return started(task, err)
}

func queueFor(source *vmRecord) *wait {
	return waitFor(PhaseCreating, "its turn to clone %s, which is locked", source.Label())
}

// awaitSource returns a wait while the source of a clone is locked, and an error for a lock that a killed worker left.
func (p *Provisioner) awaitSource(ctx context.Context, source *vmRecord) (*wait, error) {
	kind := containerKind{vmKind{p}}
	var latest proxmox.Task
	for began := time.Now(); ; {
		now, err := kind.read(ctx, source.Ref, source.Pool)
		if err != nil || now.Lock == "" {
			return nil, err
		}
		holders, err := p.activeTasks(ctx, []string{now.Ref.Node}, 0, func(task proxmox.UPID) bool { return kind.holdsLock(task, now.Guest) })
		if err != nil {
			return nil, err
		}
		if len(holders) > 0 {
			return queueFor(source).on(holders).inQueue(), nil
		}
		tasks, err := p.client.Tasks.List(ctx, now.Ref.Node, proxmox.TaskListOptions{VMID: now.Ref.ID, Limit: 1})
		if err != nil {
			return nil, err
		}
		last := append(tasks, proxmox.Task{})[0]
		seesTasks, err := p.inventory.may(ctx, "/nodes/"+now.Ref.Node, "Sys.Audit")
		switch {
		case err != nil:
			return nil, err
		case !seesTasks && last.ExitStatus != "unexpected status": // another user's clone may take hours
			return waitFor(PhaseCreating, "%s, whose lock %q no task explains that the caller can see without Sys.Audit on /nodes. "+
				"If there is none: %s", now.Label(), now.Lock, kind.unlockAdvice(now.Guest)), nil
		case last.UPID != cmp.Or(latest.UPID, last.UPID): // the lock is another clone's by now
			return queueFor(source).inQueue(), nil
		case time.Since(began) >= cloneStartTime:
			err := fmt.Errorf("%w: the source %s has the lock %q. %s", worded(now.Noun, ErrLeftoverLock), now.Label(), now.Lock, kind.unlockAdvice(now.Guest))
			if !seesTasks {
				return nil, retry.Later.Wrap(err)
			}
			return nil, err
		}
		latest = last
		if err := transport.Sleep(ctx, cloneStartTime/10); err != nil {
			return nil, err
		}
	}
}

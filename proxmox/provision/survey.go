package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
)

// machine is a VM as its config was last read.
type machine struct {
	ref    proxmox.VMRef
	pool   string
	config *proxmox.VMConfig
	mark   mark
	marked bool // it has a mark that is its own, and not a copy's
	// unreadable is set for a mark that this release must not rewrite.
	unreadable error
}

func newMachine(ref proxmox.VMRef, pool string, config *proxmox.VMConfig) *machine {
	m := &machine{ref: ref, pool: pool, config: config}
	var found bool
	m.mark, found, m.unreadable = readMark(config.Description)
	m.marked = found && m.mark.vmid == ref.ID
	return m
}

func (m *machine) is(id identity) bool { return m.marked && m.mark.identity == id }

// undecided reports a lock under which a config says nothing of whose the VM is or will be.
func undecided(lock string) bool { return lock == "clone" || lock == "create" || lock == "destroyed" }

// read fetches the config of a listed VM.
func (p *Provisioner) read(ctx context.Context, ref proxmox.VMRef, pool string) (*machine, error) {
	config, err := p.client.VMs.Config(ctx, ref)
	switch {
	case errors.Is(err, proxmox.ErrPermission): // it was visible a moment ago: this is how a pool's token hears "gone"
		return nil, overtaken.errorf("%w", err)
	case err != nil:
		return nil, err
	}
	return newMachine(ref, pool, config), nil
}

// survey is what the cluster holds of one identity.
type survey struct {
	*listing
	live        []*machine // the winner first
	doomed      []*machine // discarded
	locked      []lockedVM // in the window, and undecided
	namesake    *machine   // has the name, and no mark
	unreachable error      // for a VM that may be ours and cannot be read
	window      []int
	vacated     []int // IDs to count as free, for the plan of a replacement
	hidden      []int // IDs of the window that are taken, by VMs that the caller cannot see
}

type lockedVM struct {
	ref  proxmox.VMRef
	lock string
}

func (s *survey) kept() bool { return len(s.live) > 0 && s.live[0].mark.claim == claimKept }

func (s *survey) freeID() (int, bool) {
	for _, vmid := range s.window {
		if !s.has(vmid) && !slices.Contains(s.hidden, vmid) || slices.Contains(s.vacated, vmid) {
			return vmid, true
		}
	}
	return 0, false
}

// survey finds the VMs of the run's identity. Tags and listed names only say whose config to read. A kept VM among
// those settles it; otherwise every occupied ID of the window is read, since a fresh clone has neither.
func (r *run) survey(ctx context.Context) (*survey, error) {
	l, err := r.p.view.list(ctx, r.since)
	if err != nil {
		return nil, err
	}
	s := &survey{listing: l, window: r.ids.window(r.id, l.has)}
	likely := s.likely(r.id)
	if err := r.examine(ctx, s, likely); err != nil {
		return nil, err
	}
	if s.kept() && r.purpose != toNothing && (r.memory.Made == 0 || r.memory.Made == s.live[0].ref.ID) {
		return s, nil
	}

	if s.listing, err = r.p.view.withStorages(ctx, l); err != nil { // a VM is about to be made or destroyed
		return nil, err
	}
	if err := r.findHidden(ctx, s); err != nil {
		return nil, err
	}
	var rest []proxmox.GuestResource
	for _, vmid := range s.window {
		row, listed := l.guest(vmid)
		if listed && !row.Container && !slices.ContainsFunc(likely, func(g proxmox.GuestResource) bool { return g.VMID == vmid }) {
			rest = append(rest, row)
		}
	}
	if err := r.examine(ctx, s, rest); err != nil || s.kept() {
		return s, err
	}
	return s, s.unreachable
}

// plainlyAnothers judges a VM that cannot be read, so that a dead node need not hold up all others.
func (s *survey) plainlyAnothers(row proxmox.GuestResource, id identity) bool {
	tagged := taggedIdentity(row.Tags)
	switch {
	case tagged == id || strings.EqualFold(row.Name, id.name):
		return false
	case !nameless(row):
		return true
	}
	// Tags that a second VM has too may be a template's, which a fresh clone still wears.
	return tagged.name != "" && !slices.ContainsFunc(s.Guests, func(other proxmox.GuestResource) bool {
		return other.VMID != row.VMID && taggedIdentity(other.Tags) == tagged
	})
}

func (s *survey) likely(id identity) []proxmox.GuestResource {
	owner, name := tag(ownerTag, id.owner), tag(nameTag, id.name)
	var rows []proxmox.GuestResource
	for _, row := range s.Guests {
		switch {
		case row.Container:
		case slices.Contains(row.Tags, name):
			if slices.Contains(row.Tags, owner) || tagLabel(row.Tags, ownerTag) == "" {
				rows = append(rows, row)
			}
		case strings.EqualFold(row.Name, id.name), slices.Contains(s.window, row.VMID) && nameless(row):
			rows = append(rows, row)
		}
	}
	return rows
}

func nameless(row proxmox.GuestResource) bool {
	return row.Name == "" || row.Name == "VM "+strconv.Itoa(row.VMID)
}

func (r *run) examine(ctx context.Context, s *survey, rows []proxmox.GuestResource) error {
	for _, row := range rows {
		if undecided(row.Lock) {
			s.locked = append(s.locked, lockedVM{row.Ref(), row.Lock})
			continue
		}
		if s.offline(row.Node) {
			if !s.plainlyAnothers(row, r.id) {
				s.unreachable = blocked.errorf("%s may be this VM, and its node is offline: %w", row.Ref(), proxmox.ErrNodeUnreachable)
			}
			continue
		}
		m, err := r.p.read(ctx, row.Ref(), row.Pool)
		if err != nil {
			return err
		}
		switch {
		case undecided(m.config.Lock):
			s.locked = append(s.locked, lockedVM{m.ref, m.config.Lock})
		case m.is(r.id) && m.unreadable != nil:
			return hopeless.errorf("%s: %w", m.ref, m.unreadable)
		case m.is(r.id) && m.mark.claim == claimDiscarded:
			s.doomed = append(s.doomed, m)
		case m.is(r.id):
			s.live = append(s.live, m)
		case !m.marked && strings.EqualFold(m.config.Name, r.id.name) && m.config.Template == (r.purpose == toTemplate):
			s.namesake = m
		}
	}
	slices.SortFunc(s.live, func(a, b *machine) int { return a.mark.compare(b.mark) })
	return nil
}

// findHidden asks about each unlisted ID of the window, where the listing may not be the whole truth: a token that is
// limited to a pool sees its own clone only once that has ended.
func (r *run) findHidden(ctx context.Context, s *survey) error {
	permissions, err := r.p.view.held(ctx)
	if err != nil || permissions.Has("/vms/0", "VM.Audit") && r.memory.Setbacks < 2 {
		return err
	}
	if len(s.Guests) == 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(permissions)), func(path string) bool {
		return permissions.Has(path, "VM.Audit")
	}) {
		return fmt.Errorf("%w: the caller has VM.Audit nowhere, so it cannot tell whether the VM exists", proxmox.ErrPermission)
	}
	s.window = r.ids.window(r.id, func(vmid int) bool {
		if s.has(vmid) || err != nil {
			return err == nil
		}
		var free bool
		if free, err = r.p.client.Cluster.IDFree(ctx, vmid); err == nil && !free {
			s.hidden = append(s.hidden, vmid)
		}
		return !free
	})
	return err
}

// settledSurvey is a survey that can be acted on: no VM that may turn out to be ours is still locked or hidden.
func (r *run) settledSurvey(ctx context.Context) (*survey, error) {
	for {
		s, err := r.survey(ctx)
		if err != nil || s.kept() {
			return s, err
		}
		if len(s.locked) > 0 {
			return nil, r.explainLock(ctx, s.listing, s.locked[0])
		}
		r.memory.LockedSince = 0
		unexplained := slices.DeleteFunc(slices.Clone(s.hidden), func(vmid int) bool { return slices.Contains(r.memory.Foreign, vmid) })
		if len(unexplained) == 0 {
			return s, nil
		}
		// Whatever of ours took those IDs is either among these tasks or over, so one more listing will show it.
		tasks, err := r.p.activeTasks(ctx, s.onlineNodes(), 0, makesVM)
		if err != nil {
			return nil, err
		}
		r.memory.Foreign, r.memory.Await = append(r.memory.Foreign, unexplained...), tasks
		if len(tasks) > 0 {
			return nil, waitFor(PhaseLocating, "clones to end, one of which may be VM %d", unexplained[0])
		}
		r.since = r.p.view.now()
	}
}

func (s *survey) namesakeError() error {
	return fmt.Errorf("%w: it is %s; take it over with Adopt, or choose another name", ErrUnmarked, s.namesake.ref)
}

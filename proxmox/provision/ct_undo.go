package provision

import (
	"context"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// undo returns the present value of each key that a plan changes, and that can be set back.
func (c *containerRecord) undo(plan Plan) map[string]string {
	values, undo := c.config.Values(), map[string]string{}
	for _, change := range plan {
		key := change.Field
		old := values[key]
		switch {
		case key == "", key != strings.ToLower(key), len(old) > maxUndoValue: // fields of the spec have capitals
		case slices.Contains([]string{"hostname", "description", "tags", "env"}, key):
		case disks.MountSlot(key).Valid() && old == "": // a new mount stays
		default:
			undo[key] = old
		}
	}
	return undo
}

func settingsIn(undo map[string]string) []string {
	return slices.DeleteFunc(sortedKeys(undo), func(key string) bool { return disks.MountSlot(key).Valid() })
}

func (m *vmRecord) containerDiffersFrom(undo map[string]string) bool {
	differs := func(key string) bool { return !hasValue(m.container.config, key, undo[key]) }
	return slices.ContainsFunc(settingsIn(undo), differs) || len(m.mountsSetBack(undo)) > 0
}

// mountsSetBack plans the old paths and options. A volume that has moved, grown or been detached stays so.
func (m *vmRecord) mountsSetBack(undo map[string]string) disks.MountPlan {
	var wants []disks.MountWant
	for old := range disks.MountsFromConfig(undo).All() {
		if _, filled := m.mounts().Get(old.Slot()); filled {
			wants = append(wants, wantLike(old))
		}
	}
	plan, _ := disks.NewMountPlan(m.Ref.ID, m.mounts(), wants) // the start is tried even if they cannot be set back
	return plan
}

// wantLike asks for a mount's path and options. It cannot ask for the default of "acl", which is the file system's.
func wantLike(mount disks.Mount) disks.MountWant {
	flag := func(name string, unset *bool) *bool {
		text, _ := mount.Option(name)
		if on, ok := propstr.Bool(text); ok {
			return &on
		}
		return unset
	}
	flags, _ := mount.Option("mountoptions")
	w := disks.MountWant{Slot: mount.Slot(), Path: mount.Path(), Options: disks.MountOptions{
		ACL: flag("acl", nil), Quota: flag("quota", new(false)), ReadOnly: flag("ro", new(false)), Replicate: flag("replicate", new(true)),
		Flags: append([]string{}, propstr.List(flags)...),
	}}
	if w.Slot != disks.RootFS {
		w.Options.Backup = flag("backup", new(false))
	}
	return w
}

// setBackContainer returns the next step that gives a stopped container its old values. The last one clears the note.
func (s *observed) setBackContainer(undo map[string]string) (action, error) {
	if plan := s.mountsSetBack(undo); len(plan) > 0 {
		return take(s.mountStep(plan[0])), nil
	}
	next, m := s.container.config.Clone(), s.Mark
	for _, key := range settingsIn(undo) {
		if err := next.Set(key, undo[key]); err != nil {
			return action{}, retry.Permanent.Wrap(err)
		}
	}
	m.Undo = nil
	next.Description = withMark(stored.UserText(next.Description), m)
	return take(step{phase: PhaseConfiguring, summary: "set the old values again", do: func(ctx context.Context, e env) (result, error) {
		return result{}, writeContainer(ctx, e.client.Containers, s.containerRef(), next)
	}}), nil
}

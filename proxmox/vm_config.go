package proxmox

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// Config returns the values that the VM has now. Changes that wait for a restart are left out; see
// [VMService.Pending]. An [ErrVMNotFound] says only that the VM is not on that node; see [VMService.Locate].
func (s *VMService) Config(ctx context.Context, ref VMRef) (*VMConfig, error) {
	return readConfig(get[configReply](ctx, s.c, ref.path("config"), form{}.flag("current", true)))
}

// configReply has at least a digest, even for a config that is empty.
type configReply record

func (r configReply) incomplete() bool { return len(r) == 0 }

func readConfig(reply configReply, err error) (*VMConfig, error) {
	if err != nil {
		return nil, err
	}
	return NewVMConfig(reply.texts()), nil
}

func (r configReply) texts() map[string]string {
	values := make(map[string]string, len(r))
	for key, value := range r {
		values[key] = string(value)
	}
	return values
}

// PendingConfig is a VM's config before and after the changes that wait for its next start.
type PendingConfig struct {
	// Current is what is in effect now.
	Current *VMConfig
	// Next is the config with those changes made. Edit this one for [VMService.Update] to build on them: a value that is
	// pending already is then not written again.
	Next    *VMConfig
	Changes []ConfigChange // by key; empty if nothing waits
}

// Pending returns the current values and the pending ones, from one request.
func (s *VMService) Pending(ctx context.Context, ref VMRef) (PendingConfig, error) {
	current, next, err := s.c.readPending(ctx, ref.path("pending"))
	if err != nil {
		return PendingConfig{}, err
	}
	p := PendingConfig{Current: NewVMConfig(current), Next: NewVMConfig(next)}
	p.Next.next = true
	for _, key := range keysOfBoth(p.Current.read, p.Next.read) {
		if old, value := p.Current.read[key], p.Next.read[key]; old != value {
			p.Changes = append(p.Changes, ConfigChange{Key: key, Old: old, New: value, NeedsRestart: true})
		}
	}
	return p, nil
}

// readPending returns a guest's config as it is, and with its pending changes made.
func (c *Client) readPending(ctx context.Context, p apiPath) (current, next map[string]string, err error) {
	rows, err := get[someRows[pendingRow]](ctx, c, p, nil)
	current, next = map[string]string{}, map[string]string{}
	for _, row := range rows {
		row.apply(current, next)
	}
	return current, next, err
}

func keysOfBoth(a, b map[string]string) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

type pendingRow struct {
	Key            flexString
	Value, Pending *flexString
	Delete         flexBool
}

func (r pendingRow) apply(current, next map[string]string) {
	key := string(r.Key)
	if r.Value != nil {
		current[key], next[key] = string(*r.Value), string(*r.Value)
	}
	if r.Pending != nil {
		next[key] = string(*r.Pending)
	}
	if r.Delete {
		delete(next, key)
	}
}

// Update writes the [VMConfig.Changes] of cfg, and sends nothing if there are none. If the VM was changed since cfg
// was read, the error is [ErrConflict]. cfg itself is not altered, so read the config again before the next edit.
// A cfg that was not read is laid over the VM's config, at the cost of one read; see [VMConfig.Overlay].
//
// Update adds disks to free slots, changes their options, and attaches, swaps and removes CD-ROMs and the cloud-init
// drive. It refuses to replace, resize, detach or destroy a data disk, with [ErrUnsafeDiskChange]; that is the job of
// [VMService.ApplyDisks]. Before it changes a drive it reads the pending values, unless cfg is a [PendingConfig.Next].
//
// Proxmox appends every CD-ROM that is written to the boot order. Unless cfg.Boot has the drive, Update puts the order
// right again, which takes two more requests.
//
// Proxmox applies the keys one by one, so after a failure some may be written or pending.
func (s *VMService) Update(ctx context.Context, ref VMRef, cfg *VMConfig) error {
	if cfg == nil {
		return invalidf("no config was given for %s", ref)
	}
	if cfg.read == nil {
		return s.updateOver(ctx, ref, cfg)
	}
	f, order, err := cfg.updateForm()
	if err != nil {
		return fmt.Errorf("cannot update %s: %w", ref, err)
	}
	if len(f) == 0 {
		return nil
	}
	if err := s.checkPendingDrives(ctx, ref, cfg); err != nil {
		return err
	}
	err = s.c.write(ctx, http.MethodPut, ref.path("config"), f.text("digest", cfg.Digest))
	if err != nil || order == nil {
		return err
	}
	if err := s.restoreBootOrder(ctx, ref, order); err != nil {
		return fmt.Errorf("%s was updated, but its boot order may still list the CD-ROM: %w", ref, err)
	}
	return nil
}

// checkPendingDrives keeps a write away from a slot that only looks free. Without it, each try to add a disk that
// cannot be hot-plugged would allocate another.
func (s *VMService) checkPendingDrives(ctx context.Context, ref VMRef, cfg *VMConfig) error {
	changes := slices.DeleteFunc(cfg.Changes(), func(c ConfigChange) bool { return !disks.Slot(c.Key).Valid() })
	if cfg.next || len(changes) == 0 {
		return nil
	}
	pending, err := s.Pending(ctx, ref)
	if err != nil {
		return err
	}
	for _, change := range changes {
		slot := disks.Slot(change.Key)
		now, _ := pending.Current.Disks.Get(slot)
		if waiting, _ := pending.Next.Disks.Get(slot); waiting.IsDisk() && waiting.File() != now.File() {
			return localError(ErrUnsafeDiskChange,
				"cannot update %s: %s is pending at %s; restart the VM or revert that slot",
				ref, waiting.File(), slot)
		}
	}
	return nil
}

func (s *VMService) updateOver(ctx context.Context, ref VMRef, want *VMConfig) error {
	if err := want.Validate(); err != nil {
		return fmt.Errorf("cannot update %s: %w", ref, err)
	}
	pending, err := s.Pending(ctx, ref)
	if err != nil {
		return err
	}
	cfg := pending.Next
	if err := cfg.Overlay(want); err != nil {
		return err
	}
	cfg.CloudInit.Password = want.CloudInit.Password
	if want.Digest != "" {
		cfg.Digest = want.Digest
	}
	return s.Update(ctx, ref, cfg)
}

// updateForm returns the parameters of the write, and the boot order to restore after it, if any.
func (c *VMConfig) updateForm() (form, *bootRepair, error) {
	f, changes, err := c.changeForm()
	if err != nil {
		return nil, nil, err
	}
	if err := c.checkDriveChanges(changes); err != nil {
		return nil, nil, err
	}
	var removed []string
	for _, change := range changes {
		if change.Key == "template" {
			return nil, nil, invalidSetting("template",
				"cannot be changed by an update: use MakeTemplate, or clone the template")
		}
		if change.New == "" {
			removed = append(removed, change.Key)
		}
	}
	return f.list("delete", removed), c.planBootOrder(f, removed), nil
}

// changeForm returns the keys that are added or changed, as parameters.
func (c *VMConfig) changeForm() (form, []ConfigChange, error) {
	if err := c.Validate(); err != nil {
		return nil, nil, err
	}
	values, _ := c.encode()
	f, changes := form{}, c.changesTo(values)
	for _, change := range changes {
		key, value := respell(change.Key, values[change.Key])
		if key == "sshkeys" {
			value = withoutComments(value)
		}
		f.text(key, value)
	}
	return f, changes, nil
}

// bootRepair undoes what Proxmox does to the boot order when a CD-ROM is written.
type bootRepair struct {
	stored []string // the order that Proxmox appends to
	wanted string
}

// planBootOrder keeps "boot" out of a request that appends to it: Proxmox goes through the keys in no fixed order,
// and whichever comes last wins.
func (c *VMConfig) planBootOrder(f form, removed []string) *bootRepair {
	remaining := func(order []string) []string {
		return slices.DeleteFunc(order, func(device string) bool { return slices.Contains(removed, device) })
	}
	stored := remaining(splitList(grammarOf("boot").get(c.read["boot"], "order")))
	wanted := remaining(splitList(strings.Join(c.Boot, ";")))
	var appended []string
	for key, value := range f {
		if len(stored) > 0 && !slices.Contains(stored, key) && isCDROM(driveOf(disks.Slot(key), value[0])) {
			appended = append(appended, key)
		}
	}
	text, _ := c.Get("boot")
	if len(c.Boot) > 0 {
		text = bootOrderText(wanted)
	}
	if len(appended) == 0 {
		if f["boot"] != nil {
			f.set("boot", text)
		}
		return nil
	}
	delete(f, "boot")
	if len(appended) == 1 && slices.Equal(wanted, slices.Concat(stored, appended)) {
		return nil
	}
	return &bootRepair{stored: stored, wanted: text}
}

func bootOrderText(order []string) string {
	if len(order) == 0 {
		return " " // how Proxmox itself writes an empty order
	}
	return "order=" + strings.Join(order, ";")
}

func (s *VMService) restoreBootOrder(ctx context.Context, ref VMRef, repair *bootRepair) error {
	pending, err := s.Pending(ctx, ref) // on a running VM the appended order is pending
	if err != nil {
		return err
	}
	cfg := pending.Next
	if kept := cfg.Boot[:min(len(cfg.Boot), len(repair.stored))]; len(kept) > 0 && !slices.Equal(kept, repair.stored) {
		return localError(ErrConflict, "someone else changed the boot order meanwhile")
	}
	if err := cfg.Set("boot", repair.wanted); err != nil {
		return err
	}
	return s.Update(ctx, ref, cfg)
}

// RevertOptions are the optional arguments of [VMService.Revert].
type RevertOptions struct {
	Digest string // of the config that was read; the write fails with [ErrConflict] if it has changed
}

// Revert drops the pending changes of the keys. A disk that was allocated for one of them becomes an unused disk.
func (s *VMService) Revert(ctx context.Context, ref VMRef, keys []string, opts RevertOptions) error {
	if len(keys) == 0 {
		return nil
	}
	for _, key := range keys {
		if err := checkSetting(key, ""); err != nil {
			return err
		}
		if disks.Slot(key).Bus() == disks.Unused {
			return invalidSetting(key, "is never pending")
		}
	}
	return s.c.write(ctx, http.MethodPut, ref.path("config"), form{}.list("revert", keys).text("digest", opts.Digest))
}

// RegenerateCloudInit rewrites the VM's cloud-init drive from its [CloudInit] settings, as every start also does.
func (s *VMService) RegenerateCloudInit(ctx context.Context, ref VMRef) error {
	return s.c.write(ctx, http.MethodPut, ref.path("cloudinit"), nil)
}

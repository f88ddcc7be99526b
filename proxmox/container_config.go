package proxmox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/lxcconf"
)

// Config returns the values that the container has now. Changes that wait for it to stop are left out; see
// [ContainerService.Pending]. An [ErrVMNotFound] says only that no container with the ID is on that node; see
// [ClusterService.LocateGuest].
func (s *ContainerService) Config(ctx context.Context, ref ContainerRef) (*ContainerConfig, error) {
	return s.readConfig(ctx, ref, form{}.flag("current", true))
}

// containerReply is a config, whose member "lxc" is a list of pairs.
type containerReply struct {
	values configReply
	raw    struct{ LXC [][2]flexString }
}

func (r containerReply) incomplete() bool { return r.values.incomplete() }

func (r *containerReply) UnmarshalJSON(data []byte) error {
	return errors.Join(json.Unmarshal(data, &r.values), json.Unmarshal(data, &r.raw))
}

func (s *ContainerService) readConfig(ctx context.Context, ref ContainerRef, f form) (*ContainerConfig, error) {
	reply, err := get[containerReply](ctx, s.c, ref.path("config"), f)
	if err != nil {
		return nil, err
	}
	delete(reply.values, "lxc")
	cfg := NewContainerConfig(reply.values.texts())
	cfg.stored.raw = convert(reply.raw.LXC, func(pair [2]flexString) RawLXC {
		return RawLXC{Key: string(pair[0]), Value: Password(pair[1])}
	})
	return cfg, nil
}

// PendingContainerConfig is a container's config before and after the changes that wait for it to stop.
type PendingContainerConfig struct {
	// Current is what is in effect now.
	Current *ContainerConfig
	// Next is the config with those changes made. Edit this one for [ContainerService.Update] to build on them.
	Next    *ContainerConfig
	Changes []ConfigChange // by key; empty if nothing waits
}

// Pending returns the current values and the pending ones, from one request. Neither has the raw LXC settings.
func (s *ContainerService) Pending(ctx context.Context, ref ContainerRef) (PendingContainerConfig, error) {
	current, next, err := s.c.readPending(ctx, ref.path("pending"))
	if err != nil {
		return PendingContainerConfig{}, err
	}
	p := PendingContainerConfig{Current: NewContainerConfig(current), Next: NewContainerConfig(next)}
	p.Changes = containerChanges(current, next)
	for i := range p.Changes {
		p.Changes[i].NeedsRestart = true
	}
	return p, nil
}

// Update writes the [ContainerConfig.Changes] of cfg with its digest, and sends nothing if there are none. If the
// container was changed since cfg was read, the error is [ErrConflict]. cfg itself is not altered, so read the config
// again before the next edit. A cfg that was not read is laid over the container's config, at the cost of one read.
//
// Proxmox stores a change before it has checked all of it, such as the bridge of a NIC. Such a failure is an
// [ErrOutcomeUnknown]: read the config again. Every later write fails in the same way until the cause is removed.
func (s *ContainerService) Update(ctx context.Context, ref ContainerRef, cfg *ContainerConfig) error {
	if cfg == nil {
		return invalidf("no config was given for %s", ref)
	}
	if cfg.texts().read == nil {
		return s.updateOver(ctx, ref, cfg)
	}
	f, err := cfg.changeForm()
	if err != nil {
		return fmt.Errorf("cannot update %s: %w", ref, err)
	}
	if len(f) == 0 {
		return nil
	}
	return s.writeConfig(ctx, ref, f, cfg.Digest)
}

func (s *ContainerService) updateOver(ctx context.Context, ref ContainerRef, want *ContainerConfig) error {
	pending, err := s.Pending(ctx, ref)
	if err != nil {
		return err
	}
	cfg := pending.Next
	if err := cfg.Overlay(want); err != nil {
		return fmt.Errorf("cannot update %s: %w", ref, err)
	}
	if want.Digest != "" {
		cfg.Digest = want.Digest
	}
	return s.Update(ctx, ref, cfg)
}

// changeForm returns the changed keys alone: a token may not write back all that it can read.
func (c *ContainerConfig) changeForm() (form, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	values, _ := c.written()
	f := form{}
	var removed []string
	for _, change := range c.Changes() {
		value := lxcconf.Respell(change.Key, values[change.Key])
		if lxcconf.Same(change.Key, value, "") {
			removed = append(removed, change.Key)
		} else {
			f.set(change.Key, value)
		}
	}
	return f.list("delete", removed), nil
}

// createForm always has "unprivileged", whose default differs between versions 8 and 9.
func (c *ContainerConfig) createForm() (form, error) {
	if c.texts().read != nil {
		return nil, invalidf("the config was read from another container, whose MACs it would share: use Clone")
	}
	f, err := c.changeForm()
	if err != nil {
		return nil, err
	}
	return f.set("unprivileged", flagText(!c.Privileged)), nil
}

// Revert drops the pending changes of the keys. Without a digest in opts, it reads the present one first.
func (s *ContainerService) Revert(ctx context.Context, ref ContainerRef, keys []string, opts RevertOptions) error {
	if len(keys) == 0 {
		return nil
	}
	for _, key := range keys {
		if err := checkContainerSetting(key, ""); err != nil && !disks.MountSlot(key).Valid() {
			return err
		}
	}
	digest, err := s.digest(ctx, ref, opts.Digest)
	if err != nil {
		return err
	}
	return s.writeConfig(ctx, ref, form{}.list("revert", keys), digest)
}

// digest returns the caller's digest, or else the present one.
func (s *ContainerService) digest(ctx context.Context, ref ContainerRef, given string) (string, error) {
	if given != "" {
		return given, nil
	}
	cfg, err := s.Config(ctx, ref)
	if err != nil {
		return "", err
	}
	return cfg.Digest, nil
}

// notApplied comes with a 400, after Proxmox has tried the keys one by one. It then stores none of them.
var notApplied = regexp.MustCompile(`^unable to (hotplug|apply pending change) `)

// writeConfig is the one way to write a container's config.
func (s *ContainerService) writeConfig(ctx context.Context, ref ContainerRef, f form, digest string) error {
	if digest == "" {
		return invalidf("cannot write the config of %s without its digest: read it first", ref)
	}
	_, err := s.c.send(ctx, ref.path("config"), containerRequest(http.MethodPut, f.set("digest", digest)), nil)
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	for _, problem := range e.Fields {
		e.NotRun = e.NotRun && !notApplied.MatchString(problem)
	}
	if e.Is(ErrProtected) {
		e.NotRun = true
	}
	if e.Status == http.StatusInternalServerError && !e.NotRun {
		e.markUnknown()
		e.advice = "the change may have been stored all the same, so read the config again"
	}
	return err
}

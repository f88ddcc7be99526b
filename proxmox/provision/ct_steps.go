package provision

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/lxcconf"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// containerStages is stages for a container.
func (g *desired) containerStages() (early, late []stage) {
	early = []stage{g.revertPending, g.configureContainer, g.migrate, g.changeDisks}
	late = []stage{g.makeContainerTemplate, g.finish, g.protect, g.joinPool, g.power, g.joinHA, g.endRestart, g.noteFirstStart}
	return early, late
}

// configureContainer writes the settings, the tags and the mark. Its first write is what keeps a new container.
func (g *desired) configureContainer(s *observed) ([]step, error) {
	next, m := s.container.config.Clone(), s.Mark
	if err := g.container.layOver(next); err != nil {
		return nil, err
	}
	g.takeOverContainerMACs(s, next)
	if !strings.EqualFold(next.Hostname, g.Name) {
		next.Hostname = g.Name
	}
	if g.liftsProtection(s) {
		next.Protection = nil
	}
	if g.op == opEnsureTemplate && g.Tags == nil && m.State == stored.New { // with its base's tags it would pass for a copy
		next.Tags = nil
	}
	g.noteKept(s, &m)
	if m.Built {
		g.noteMounts(s, &m)
	}
	next.Tags = slices.Concat(g.userTags(next.Tags), g.ownTags(s.config, m))
	next.Description = withMark(cmp.Or(g.Description, stored.UserText(next.Description)), m)
	steps := g.containerUpdateSteps(s, next)
	for i := range steps {
		steps[i].variant = m.String() // each mount step is followed by a write of the mark
	}
	return steps, nil
}

// layOver edits a config to have the spec's keys. Spelling out a default is no change, and not worth a restart.
func (c *containerWant) layOver(config *proxmox.ContainerConfig) error {
	if err := config.Overlay(c.config); err != nil {
		return err
	}
	for _, change := range config.Changes() {
		if change.Key != "env" && change.New != "" && !isNICChange(change) && lxcconf.Equivalent(change.Key, change.Old, change.New) {
			if err := config.Set(change.Key, change.Old); err != nil {
				return err
			}
		}
	}
	return nil
}

func isNICChange(c proxmox.ConfigChange) bool { return strings.HasPrefix(c.Key, "net") }

func hasValue(config *proxmox.ContainerConfig, key, value string) bool {
	have, _ := config.Get(key)
	return lxcconf.Same(key, have, value)
}

// takeOverContainerMACs gives a successor the MACs of the container before it, once that is gone.
func (g *desired) takeOverContainerMACs(s *observed, config *proxmox.ContainerConfig) {
	for i, mac := range g.inheritedMACs(s) {
		if nic, ok := config.NICs[i]; ok {
			nic.MAC = mac
			config.NICs[i] = nic
		}
	}
}

// liftsProtection is also true of a new clone that is to be protected like its template, until it has its mounts.
func (g *desired) liftsProtection(s *observed) bool {
	wanted := g.container.protection
	return s.Protected && wanted != nil && (!*wanted || !s.Mark.Built)
}

func (g *desired) protect(s *observed) ([]step, error) {
	if !isOn(g.container.protection) || s.Protected {
		return nil, nil
	}
	next := s.container.config.Clone()
	next.Protection = new(true)
	return g.containerUpdateSteps(s, next), nil
}

func (g *desired) containerUpdateSteps(s *observed, next *proxmox.ContainerConfig) []step {
	return g.writeSteps(s, PhaseConfiguring, next.Changes(), "", func(ctx context.Context, e env) error {
		return writeContainer(ctx, e.client.Containers, s.containerRef(), next)
	})
}

// makeContainerTemplate needs one step: Proxmox sets the flag only with the converted volumes.
func (g *desired) makeContainerTemplate(s *observed) ([]step, error) {
	if g.op != opEnsureTemplate || s.Template {
		return nil, nil
	}
	return []step{{
		phase:          PhaseConfiguring,
		changes:        []Change{{Field: "Source", Description: "turn it into a template", Impact: s.impact(true)}},
		storageLockKey: s.cluster.storageKey(s.Ref.Node, s.bootStorage()),
		harm:           &harm{kind: claim.Alters, guest: s.Guest},
		do: func(ctx context.Context, e env) (result, error) {
			return started(e.client.Containers.MakeTemplate(ctx, s.containerRef()))
		},
	}}, nil
}

// containerReplacements goes by the mark, since a restore can change whether a container is privileged.
func (g *desired) containerReplacements(s *observed) (changes Plan) {
	if !g.isContainer() || s.Mark.Adopted() {
		return nil
	}
	replace := func(field, description string) {
		changes = append(changes, Change{Field: field, Description: description, Impact: NeedsReplacement, DestroysData: true})
	}
	if g.container.Privileged != s.Mark.Privileged {
		replace("Privileged", "whether it is privileged was fixed when it was made")
	}
	if keys := g.container.keysFingerprint(); keys != "" && keys != s.Mark.Keys {
		replace("SSHAuthorizedKeys", "it was made with other SSH keys")
	}
	return changes
}

// containerPendingAgainstSpec lists the pending keys that would undo the spec when the container stops.
func (g *desired) containerPendingAgainstSpec(s *observed) ([]string, error) {
	if s.container.afterPending == nil {
		return nil, nil
	}
	after := s.container.afterPending.Clone()
	if err := g.container.layOver(after); err != nil {
		return nil, err
	}
	needed := after.Changes()
	var keys []string
	for _, c := range s.pending {
		wantedMount := slices.ContainsFunc(g.container.Mounts, func(w disks.MountWant) bool { return string(w.Slot) == c.Key })
		if wantedMount || slices.ContainsFunc(needed, func(n proxmox.ConfigChange) bool { return n.Key == c.Key }) {
			keys = append(keys, c.Key)
		}
	}
	return keys, nil
}

// staticAddresses lists those of a container's NICs, in their order.
func staticAddresses(config *proxmox.ContainerConfig) (addresses []netip.Addr) {
	for _, i := range slices.Sorted(maps.Keys(config.NICs)) {
		addresses = append(addresses, addressesOf(config.NICs[i].IP)...)
	}
	return addresses
}

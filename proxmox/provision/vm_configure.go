package provision

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/qemuconf"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// configure writes the hardware, the tags and the mark. Its first write is what keeps a new VM.
func (g *desired) configure(s *observed) ([]step, error) {
	next, m := s.config.Clone(), s.Mark
	if err := g.dropInherited(s, next, &m); err != nil {
		return nil, err
	}
	if err := g.layOver(s, next); err != nil {
		return nil, err
	}
	g.takeOverMACs(s, next)
	if g.DisplayName != "" { // only with the tags, since until then the name is how the VM is found
		next.Name = g.DisplayName
	} else if !strings.EqualFold(next.Name, g.Name) {
		next.Name = g.Name
	}
	g.noteKept(s, &m)
	if !m.Built {
		g.noteStaticAddresses(&m)
		if g.needsAgent() {
			next.Agent.Enabled = new(true)
		}
		if err := g.prepareSeed(s, next, &m); err != nil {
			return nil, err
		}
	}
	next.Tags = slices.Concat(g.userTags(next.Tags), g.ownTags(s.config, m))
	text := cmp.Or(g.Description, stored.UserText(next.Description))
	next.Description = m.Below(text)

	// A VM of an earlier release gets the newer fields only with a write that it needs anyway.
	if m.Built && (m.TracksVolumes || len(next.Changes()) > 0) {
		g.noteVolumes(s, &m)
		if err := g.noteSeed(s, &m); err != nil {
			return nil, err
		}
		next.Description = withMark(text, m)
	}
	steps := g.updateSteps(s, PhaseConfiguring, next, "")
	for i := range steps {
		steps[i].variant = fmt.Sprint(m.Volumes, m.Detached) // each disk step is followed by a write of these
	}
	return steps, nil
}

// noteKept brings the mark of a guest that has won its claim up to date with the spec.
func (g *desired) noteKept(s *observed, m *stored.Mark) {
	m.State, m.Group = stored.Kept, cmp.Or(g.Placement.Group, m.Group)
	m.Trial = m.Trial && !g.Ready.IsZero() // a caller who checks nothing may put the VM to use
	m.Awaited = !m.Ready && !g.Ready.IsZero() && (m.Awaited || g.watched())
	if takesAnyGeneration(*m) {
		m.Generation = g.target().generation
	}
	if !m.Built {
		m.Used = m.Used || s.used // the task log that shows it stays behind when the VM moves
	}
}

// userTags returns the tags that a guest should have beside the provisioner's, given those that it has.
func (g *desired) userTags(have []string) []string {
	tags := slices.Clone(g.Tags)
	if tags == nil {
		tags = stored.UserTags(have)
	}
	for _, added := range g.AddTags {
		if !slices.ContainsFunc(tags, func(tag string) bool { return strings.EqualFold(tag, added) }) {
			tags = append(tags, added)
		}
	}
	return tags
}

// layOver edits a config of the VM to have the spec's keys.
func (g *desired) layOver(s *observed, config *proxmox.VMConfig) error {
	if err := config.Overlay(g.config); err != nil {
		return err
	}
	g.flagNICs(config)
	if !s.Mark.Built {
		return nil
	}
	if err := g.layOverSettings(s, config); err != nil {
		return err
	}
	// Spelling out a default is no change, and not worth a restart.
	values := s.config.Values()
	for _, c := range config.Changes() {
		if !disks.Slot(c.Key).Valid() && qemuconf.EquivalentIn(values, c.Key, c.Old, c.New) {
			if err := setExactly(config, c.Key, c.Old); err != nil {
				return err
			}
		}
	}
	return nil
}

// setExactly replaces a value whole, where Set would keep a NIC's MAC or the SMBIOS UUID.
func setExactly(config *proxmox.VMConfig, key, value string) error {
	if err := config.Set(key, ""); err != nil {
		return err
	}
	return config.Set(key, value)
}

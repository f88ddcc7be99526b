package provision

import (
	"context"
	"fmt"
	"slices"

	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// replacements lists what no step can change. They have no do, since checkDisruption refuses them. Only a spec that
// has changed leads here: what an operator or a restore has done to the VM never does.
func (g *desired) replacements(s *observed) ([]step, error) {
	if g.doneBuilding(s) {
		return nil, nil
	}
	g = g.withAddress(s)
	changes := slices.Concat(g.target().generationChange(s.Mark), g.addressChange(s), g.containerReplacements(s))
	replace := func(field, format string, args ...any) {
		changes = append(changes, Change{
			Field: field, Description: fmt.Sprintf(format, args...), Impact: NeedsReplacement, DestroysData: true,
		})
	}
	if g.VMID != 0 && g.VMID != s.Ref.ID {
		replace("VMID", "it has the VMID %d, not %d", s.Ref.ID, g.VMID)
	}
	sameSource := g.hasSameSource(s)
	switch {
	case s.Template && g.op == opEnsure && sameSource:
		return nil, retry.Permanent.Errorf("someone has turned %s into a template, which cannot be undone: destroy it, or "+
			"take the owner mark out of its notes and the %s… tags off it", s.Label(), stored.TagPrefix)
	case s.Template && g.op == opEnsure:
		replace("Source", "it is a template")
	case s.Mark.Built && !s.Template && g.op == opEnsureTemplate:
		replace("Source", "it is a %s, not a template", s.Noun)
	case !s.Mark.Adopted() && !sameSource:
		replace("Source", "it was made from another source")
	}
	if why, err := g.seedReplacement(s); err != nil {
		return nil, err
	} else if why != "" {
		replace("CloudInit", "%s", why)
	}
	if len(changes) == 0 {
		return nil, nil
	}
	return []step{{changes: changes}}, nil
}

func (g *desired) hasSameSource(s *observed) bool {
	return s.sameTemplate || (s.Mark.Source == g.sourceFingerprint() && !s.otherFile)
}

// maxTemplateTags bounds the search through the ways to name a template.
const maxTemplateTags = 10

// namesSameTemplate reports whether the spec's template is the one that the mark names in another way, as by its VMID
// where it was by its name.
func (p *Provisioner) namesSameTemplate(ctx context.Context, g *desired, s *observed) (bool, error) {
	source, ok := g.Source.(Template)
	if !ok || s.Mark.Adopted() || s.Mark.Source == g.sourceFingerprint() {
		return false, nil
	}
	copies, err := p.findTemplates(ctx, s.cluster, source)
	if err != nil && classify(err) == retry.Permanent { // there is no such template, so it is another
		return false, nil
	}
	for _, template := range copies {
		if template.sourceFingerprints(g.op, source.Snapshot)[s.Mark.Source] {
			return true, nil
		}
	}
	return false, err
}

// sourceFingerprints returns what the mark of a clone may have as its source, for each way to name the template.
func (m *vmRecord) sourceFingerprints(op operation, snapshot string) map[string]bool {
	fingerprints := map[string]bool{}
	tags := cleanTags(m.Tags)
	tags = tags[:min(len(tags), maxTemplateTags)]
	for choice := range 4 << len(tags) { // a bit each for the VMID, the name and the tags
		t := Template{Snapshot: snapshot}
		if choice&1 != 0 {
			t.VMID = m.Ref.ID
		}
		if choice&2 != 0 {
			t.Name = stored.Normalise(m.Name)
		}
		for i, tag := range tags {
			if choice&(4<<i) != 0 {
				t.Tags = append(t.Tags, tag)
			}
		}
		fingerprints[(&desired{Spec: Spec{Source: t}, op: op}).sourceFingerprint()] = true
	}
	for _, tag := range cleanTags(m.Tags) { // also those beyond the bound
		fingerprints[(&desired{Spec: Spec{Source: Template{Tags: []string{tag}, Snapshot: snapshot}}, op: op}).sourceFingerprint()] = true
	}
	return fingerprints
}

package provision

import (
	"cmp"
	"context"
	"maps"
	"regexp"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

const maxAnnotations = 4

var annotationKey = regexp.MustCompile(`^[a-z0-9-]{1,20}$`)

// Annotate keeps a short text in a VM's owner mark, where [VM].Annotations shows it and a replacement keeps it. It is
// for a program that must know after a crash what it was doing to the VM. An empty value removes the key. It reads only
// the spec's Name, VMID and VMIDRange.
//
// A key has up to 20 letters, digits and hyphens, in any case, and a value up to 64 bytes. A VM has at most four.
// Anyone who can read the VM's notes can read them.
func (p *Provisioner) Annotate(ctx context.Context, spec Spec, key, value string) (err error) {
	ctx, end := p.startPlainCall(ctx, "Annotate", spec.Name)
	defer end(&err)
	g, err := p.check(spec, opDestroy)
	if err != nil {
		return err
	}
	g.op = opRead
	return p.newVMRun(g, "").annotate(ctx, key, value)
}

func (r *run[G]) annotate(ctx context.Context, key, value string) error {
	var f fieldErrors
	key = stored.Normalise(key)
	f.when(!annotationKey.MatchString(key), "key", "%q is not 1 to 20 letters, digits and hyphens", key)
	f.when(len(value) > 64, "value", "is longer than 64 bytes")
	if len(f) > 0 {
		return &SpecError{Name: r.name, Fields: f}
	}
	_, err := readAgain(func() (result, error) {
		r.finder.since = r.p.inventory.now()
		c, err := r.finder.certainCandidates(ctx)
		if err != nil {
			return result{}, err
		}
		if err := c.refusal(r.target); err != nil {
			return result{}, err
		}
		g := c.Ours()[0]
		notes := map[string]string{}
		maps.Copy(notes, g.Mark.Annotations)
		notes[key] = value
		maps.DeleteFunc(notes, func(_, value string) bool { return value == "" })
		switch {
		case maps.Equal(notes, g.Mark.Annotations):
			return result{}, nil
		case len(notes) > maxAnnotations && value != "":
			return result{}, &SpecError{Name: r.name, Fields: []FieldError{{Field: "key", Problem: "the guest has four annotations already"}}}
		case g.Hibernated():
			return result{}, retry.Permanent.Errorf("%w: %s is hibernated, so its config cannot be written: resume it",
				worded(g.Noun, proxmox.ErrLocked), g.Label())
		case g.Lock != "":
			w, err := r.finder.explainLock(ctx, c.cluster, g)
			return result{}, cmp.Or(err, retry.Later.Errorf("%w: %s", worded(g.Noun, proxmox.ErrLocked), w))
		}
		return r.driver.editMark(c.record(g), PhaseConfiguring, "", func(m *stored.Mark) { m.Annotations = notes }).do(ctx, r.env())
	})
	if err != nil {
		return r.failure(err, classify(err) == retry.Permanent)
	}
	return nil
}

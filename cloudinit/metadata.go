package cloudinit

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
)

// MetaData is what the guest learns about itself.
type MetaData struct {
	// InstanceID tells cloud-init whether it has run here before. Under the same ID a changed seed is mostly ignored.
	// Under a new one the first boot is repeated, and the SSH host keys are replaced. The SMBIOS UUID is a good choice.
	InstanceID string
	// Hostname is written as both local-hostname and hostname, since templates use either.
	Hostname string
	// Extra holds further keys. A jinja template reads "provider-id" as ds.meta_data.provider_id.
	Extra map[string]string
}

// Validate returns every problem of d, each a [*FieldError]. It accepts an empty InstanceID, which is often known only
// once the VM exists.
func (d MetaData) Validate() error {
	p := newProblems()
	d.tree(p)
	return p.err()
}

// Render returns d as a meta-data file. It needs an InstanceID, without which all guests would share one.
func (d MetaData) Render() ([]byte, error) {
	p := newProblems()
	m := d.tree(p)
	if m.index("instance-id") < 0 {
		p.required("InstanceID", "")
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	return m.document(""), nil
}

func (d MetaData) tree(p problems) (m mapping) {
	m.setText("instance-id", p.word("InstanceID", d.InstanceID))
	name := hostname(p, "Hostname", d.Hostname)
	m.setText("local-hostname", name)
	if _, own := d.Extra["hostname"]; !own {
		m.setText("hostname", name)
	}
	for _, key := range slices.Sorted(maps.Keys(d.Extra)) {
		if key == "instance-id" || key == "local-hostname" {
			p.add(fmt.Sprintf("Extra[%q]", key), "has a field of its own; use InstanceID or Hostname")
		}
		m.set(key, text(d.Extra[key]))
	}
	p.utf8(m)
	return m
}

// Format prints a summary without the extra values, whatever the verb.
func (d MetaData) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "cloudinit.MetaData{instance %q, hostname %q, %d extra keys}", d.InstanceID, d.Hostname, len(d.Extra))
}

// LogValue returns the summary of [MetaData.Format].
func (d MetaData) LogValue() slog.Value { return summary(d) }

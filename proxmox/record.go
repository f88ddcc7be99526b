package proxmox

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// record is a flat object of the API, such as an HA resource or a firewall rule.
type record map[string]flexString

func (r record) text(key string) string { return string(r[key]) }

func (r record) time(key string) time.Time { return flexInt(intOrZero(r.text(key))).Time() }

func (r record) fill(properties []property) {
	for _, p := range properties {
		p.parse(r.text(p.key))
	}
}

// recordForm returns the fields that are set.
func recordForm(properties []property) (form, error) {
	f := form{}
	for _, p := range properties {
		text, err := p.format("")
		if err != nil {
			return nil, invalidf("%s: %w", p.key, err)
		}
		if strings.ContainsAny(text, "\r\n") {
			return nil, invalidf("%s must be on one line", p.key)
		}
		f.text(p.key, text)
	}
	return f, nil
}

// sortedBy puts rows in order, since Proxmox lists many things in the order of a hash.
func sortedBy(rows []record, key string) []record {
	slices.SortFunc(rows, func(a, b record) int { return cmp.Compare(a[key], b[key]) })
	return rows
}

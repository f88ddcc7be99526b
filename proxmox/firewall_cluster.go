package proxmox

import (
	"context"
	"slices"
)

// DatacenterEnabled reports whether the datacenter's firewall is on. While it is off, no VM's firewall filters. It
// needs Sys.Audit on /.
func (s *FirewallService) DatacenterEnabled(ctx context.Context) (bool, error) {
	row, err := get[record](ctx, s.c, pathOf("cluster", "firewall", "options"), nil)
	return intOrZero(row.text("enable")) != 0, err
}

// Groups returns the names of the datacenter's security groups, sorted. Proxmox accepts a rule for a group that does
// not exist, and applies nothing for it.
func (s *FirewallService) Groups(ctx context.Context) ([]string, error) {
	rows, err := get[[]record](ctx, s.c, pathOf("cluster", "firewall", "groups"), nil)
	names := convert(rows, func(row record) string { return row.text("group") })
	slices.Sort(names)
	return names, err
}

package proxmox

import (
	"context"
	"maps"
	"regexp"
	"slices"
)

// MigrationLimits is what a VM's devices mean for a migration. Each entry is a config key, such as "hostpci0".
type MigrationLimits struct {
	Tied      []string            // devices of its node, with which it cannot leave
	NotOnline []string            // what it can move with only while it is stopped; complete only for a VM that runs
	Missing   map[string][]string // by node, the keys whose mapping has no device there; version 8 says so only of a stopped VM
}

type migrationLimitsRow struct {
	Local  []string `json:"local_resources"`
	Mapped map[string]struct {
		Live flexBool `json:"live-migration"`
	} `json:"mapped-resource-info"`
	Refused map[string]struct {
		Missing []string `json:"unavailable-resources"`
	} `json:"not_allowed_nodes"`
}

var hostDevice = regexp.MustCompile(`^((host)?usb|hostpci|serial|parallel|ivshmem)\d*$`)

// MigrationLimits asks the VM's node. It needs VM.Migrate, and fails while the VM is locked.
func (s *VMService) MigrationLimits(ctx context.Context, ref VMRef) (MigrationLimits, error) {
	row, err := get[migrationLimitsRow](ctx, s.c, ref.path("migrate"), nil)
	limits := MigrationLimits{Missing: map[string][]string{}}
	for _, key := range slices.Sorted(slices.Values(row.Local)) {
		_, mapped := row.Mapped[key]
		switch {
		case mapped:
		case hostDevice.MatchString(key):
			limits.Tied = append(limits.Tied, key)
		default:
			limits.NotOnline = append(limits.NotOnline, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(row.Mapped)) {
		if !row.Mapped[key].Live {
			limits.NotOnline = append(limits.NotOnline, key)
		}
	}
	for node, reasons := range row.Refused {
		if len(reasons.Missing) > 0 {
			limits.Missing[node] = reasons.Missing
		}
	}
	return limits, err
}

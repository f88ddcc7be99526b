package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

func TestTheSecondPlanIsEmpty(t *testing.T) {
	t.Setenv("PROXMOX_URL", "")
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, proxmox.VMRef{Node: "pve1", ID: 9000}, 20*disks.GiB, 50*disks.GiB))
	require.Equal(t, `PROXMOX_URL is unset, so this runs on a simulated cluster.
Cloned the template to VM 100.

First plan:
scsi1: create 50G on ceph (discard=on)
scsi0: grow to 20G

Second plan:
no changes
`, out.String())
}

package provision_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestPreflightListsEverythingInOneGoAndWritesNothing(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withVMs(stranger(100, "taken")), func(cfg *proxmoxtest.Config) { cfg.Version = proxmoxtest.Version84 }), func(w *world) {
		report, err := w.provisioner().Preflight(w.ctx, web())
		require.NoError(w, err)
		assert.Equal(w, "nothing to report", report.String())

		require.NoError(w, w.SetNodeDown("pve4", true))
		require.NoError(w, w.SetNodeReach("pve3", proxmoxtest.ReachRefused))
		report, err = w.provisioner().Preflight(w.ctx,
			web(func(s *provision.Spec) {
				s.Source, s.MemoryMiB, s.HA = provision.Template{Name: "nope"}, 1<<20, &proxmox.HAResource{Failback: new(true)}
				s.NICs, s.Disks[0].Storage = map[int]proxmox.NIC{0: {Bridge: "vmbr9"}}, "local"
				s.CloudInit.UserData, s.CloudInit.Storage = []byte("#cloud-config\nrepo_update: true\n"), "ceph"
			}),
			web(named("taken")),
			web(named("bad name")),
		)
		require.NoError(w, err)
		assert.False(w, report.OK())
		for _, want := range []string{
			"error: web-1: version: HA.Failback needs Proxmox VE 9.0, and this is 8.4",
			"warning: web-1: user-data: ", "package_update",
			`web-1: source: VM not found: no template that this caller can see has name "nope"`,
			"web-1: bridge: no node has the bridge vmbr9",
			`active storage local with the content type "images"`, "pvesm set local --content ",
			`active storage ceph with the content type "iso"`,
			"web-1: capacity: ", "pve1: needs 1 TiB of memory",
			"taken: vm: a VM of that name has no owner mark",
			"bad name: spec: Name: ",
			"pve3 is out of reach", "pve4 is offline",
		} {
			assert.Contains(w, report.String(), want)
		}
		assert.Empty(w, writes(w.Requests()))
	})
}

func TestPreflightSeesThatVMsFitAloneButNotTogether(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		report, err := w.provisioner().Preflight(w.ctx, fleet("big", 5, func(s *provision.Spec) { s.MemoryMiB = 200 << 10 })...)
		require.NoError(w, err)
		require.Len(w, report, 1)
		assert.Contains(w, report[0].Message, "each VM fits, but not all of them")
	})
}

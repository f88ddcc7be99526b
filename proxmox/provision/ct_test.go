package provision_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

const (
	containerTemplateID = 9100
	debianArchive       = "templates:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst"
	containerCreatePath = "/nodes/*/lxc"
	containerClonePath  = "/nodes/*/lxc/*/clone"
	containerConfigPath = "/nodes/*/lxc/*/config"
)

type containerEdit = func(*provision.ContainerSpec)

func containerDemo(edits ...func(*proxmoxtest.Config)) proxmoxtest.Config {
	cfg := proxmoxtest.ContainerDemo()
	cfg.InMemory, cfg.NoTLS = true, true
	cfg.Timing = proxmoxtest.Timing{Task: 40 * time.Millisecond, Boot: 200 * time.Millisecond}
	for _, edit := range edits {
		edit(&cfg)
	}
	return cfg
}

func app(edits ...containerEdit) provision.ContainerSpec {
	spec := provision.ContainerSpec{
		Name: "app-1", Source: provision.Archive{Volume: debianArchive}, Cores: 2, MemoryMiB: 1024,
		Mounts: []disks.MountWant{{Slot: disks.RootFS, Size: 10 * disks.GiB}, {Slot: "mp0", Path: "/data", Size: disks.GiB}},
		NICs:   map[int]proxmox.ContainerNIC{0: {Bridge: "vmbr0", IP: proxmox.IPConfig{DHCP4: true}}},
	}
	for _, edit := range edits {
		edit(&spec)
	}
	return spec
}

func asClone(s *provision.ContainerSpec) { s.Source = provision.Template{Name: "debian-13-ct"} }

func (w *world) containers(opts ...proxmox.Option) *provision.Containers {
	return w.provisioner(opts...).Containers()
}

func (w *world) ensureContainer(spec provision.ContainerSpec) provision.VM {
	w.Helper()
	vm, err := w.containers().Ensure(w.ctx, spec)
	require.NoError(w, err)
	return vm
}

func TestAContainerIsMadeFromEachSourceAndDestroyed(t *testing.T) {
	t.Parallel()
	for name, source := range map[string]provision.ContainerSource{
		"volume":    provision.Archive{Volume: debianArchive},
		"appliance": provision.Archive{Appliance: " Debian-13-Standard", Storage: "local"},
		"clone":     provision.Template{Name: "debian-13-ct"},
	} {
		t.Run(name, func(t *testing.T) {
			onBothVersions(t, containerDemo(), func(w *world) {
				spec := app(func(s *provision.ContainerSpec) {
					s.Source, s.Tags, s.Description = source, []string{"Web"}, "notes"
					s.Features.Nesting, s.Ready.Address = new(true), guest.IPv4
				})
				report, err := w.containers().Preflight(w.ctx, spec)
				require.NoError(w, err)
				require.True(w, report.OK(), report)
				plan, err := w.containers().Plan(w.ctx, spec)
				require.NoError(w, err)
				assert.Contains(w, plan[0].Description, "container")
				require.Empty(w, writes(w.Requests()))

				vm := w.ensureContainer(spec)
				assert.True(w, vm.Container && vm.Ready)
				assert.NotEmpty(w, vm.Addresses)
				assert.Equal(w, []any{"app-1", "notes", []string{"web"}, 2}, []any{vm.Name, vm.Description, vm.Tags, vm.ContainerConfig.Cores})
				config := w.only().Config
				assert.Equal(w, []string{"1", "1024", "nesting=1"}, []string{config["unprivileged"], config["memory"], config["features"]})
				assert.Contains(w, config["rootfs"], "size=10G")
				assert.Contains(w, config["mp0"], "mp=/data")
				assert.Empty(w, writes(w.requests(func() { w.ensureContainer(spec) })))

				listed, err := w.containers().List(w.ctx)
				require.NoError(w, err)
				require.Len(w, listed, 1)
				assert.Equal(w, vm.Ref, listed[0].Ref)
				vms, err := w.provisioner().List(w.ctx)
				require.NoError(w, err)
				assert.Empty(w, vms)

				require.NoError(w, w.containers().Destroy(w.ctx, spec))
				assert.Empty(w, w.made())
				assert.Equal(w, 1, w.count(http.MethodDelete, ""))
				w.requireTidy()
				_, err = w.containers().Get(w.ctx, spec)
				assert.ErrorIs(w, err, proxmox.ErrVMGone)
			})
		})
	}
}

package provision_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func oneAmong[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomEdit changes one thing in a spec, to a value that works or to one that does not.
func randomEdit(r *rand.Rand, s *provision.Spec) {
	storage := oneAmong(r, "", "", "ceph", "local-lvm", "thick", "local", "nope")
	oneAmong(r,
		func() { s.Cores = oneAmong(r, 1, 4, 8, 9) },
		func() { s.Sockets = oneAmong(r, 2, 8) },
		func() { s.MemoryMiB = oneAmong(r, 512, 4096, 64<<10) },
		func() { s.CPU.Type = oneAmong(r, "host", "Westmere", "custom-mine", "custom-no", "x86-64-v4", "hots") },
		func() { s.Machine.Type = oneAmong(r, "q35", "pc-i440fx-8.1", "pc-q35-10.0", "q53") },
		func() { s.Firmware = provision.Firmware{UEFI: true, TPM: r.IntN(2) == 0} },
		func() {
			s.NICs = map[int]proxmox.NIC{r.IntN(2): {Bridge: oneAmong(r, "vmbr0", "blue", "vmbr9"), VLAN: oneAmong(r, 0, 0, 5)}}
		},
		func() {
			s.PCI = map[int]proxmox.PCIDevice{0: oneAmong(r, proxmox.PCIDevice{Mapping: "gpu"}, proxmox.PCIDevice{Mapping: "no"}, proxmox.PCIDevice{Host: "01:00.0"})}
		},
		func() { s.Tags = oneAmong(r, []string{}, []string{"debian-13", "web"}, []string{"registered"}) },
		func() { s.Pool = oneAmong(r, "other", "nope") },
		func() { s.HA = &proxmox.HAResource{Failback: oneAmong(r, nil, new(false))} },
		func() { s.Power = provision.PowerOff },
		func() { s.MustExist = true },
		func() { s.Ready.Agent = true },
		func() { s.Disks[0].Size = oneAmong(r, disks.GiB, 30*disks.GiB, 200*disks.GiB) },
		func() { s.Disks[0].Storage = storage },
		func() { s.Disks[0] = disks.Want{Slot: "virtio0", From: disks.Boot} },
		func() {
			withWant(disks.Want{Slot: oneAmong[disks.Slot](r, "scsi1", "sata1"), Size: oneAmong(r, disks.GiB, disks.TiB), Storage: storage})(s)
		},
		func() { s.CloudInit.Storage = oneAmong(r, "local", "cephfs", "ceph", "nope") },
		func() { s.CloudInit.Slot = oneAmong[disks.Slot](r, "ide0", "scsi0", "scsi5") },
		func() { s.CloudInit = &provision.CloudInit{Native: &proxmox.CloudInit{User: "ci"}, Storage: storage} },
		func() { s.CloudInit.Snippets = true },
		func() {
			withExtra("boot", "order="+oneAmong(r, "scsi0", "scsi0;net0", "net0", "scsi1;scsi0", "scsi0;ide2"))(s)
		},
		func() {
			withExtra(oneAmong(r,
				[]string{"onboot", "1"}, []string{"on_boot", "1"}, []string{"args", "-x"}, []string{"startup", "order=1"},
				[]string{"balloon", "3000"}, []string{"protection", "1"}, []string{"scsihw", "virtio"}, []string{"vga", ""},
				[]string{"usb0", "host=spice"}, []string{"usb0", "mapping=no"}, []string{"allow-ksm", "0"}, []string{"ciuser", "x"},
			)...)(s)
		},
	)()
}

// randomGrants takes one privilege from all that a spec may need.
func randomGrants(w *world, r *rand.Rand) []proxmoxtest.Grant {
	grants := w.leastGrants()
	grants[0].Privileges = append(grants[0].Privileges, "Pool.Audit")
	grants = append(grants, proxmoxtest.Grant{Path: "/", Privileges: []string{"Sys.Audit"}})
	if i := r.IntN(2 * len(grants)); i < len(grants)-1 {
		j := r.IntN(len(grants[i].Privileges))
		grants[i].Privileges = slices.Delete(grants[i].Privileges, j, j+1)
	}
	return grants
}

func TestPlanAndPreflightPredictEnsure(t *testing.T) {
	t.Parallel()
	runs := 60
	if os.Getenv("PVEKIT_FULL") != "" {
		runs = 1500
	}
	for seed := range uint64(runs) {
		r := rand.New(rand.NewPCG(seed, 5))
		cfg := demo(oneOldNode, templateInPool)
		cfg.Version, cfg.Tags.Registered = oneAmong(r, versions...), []string{"registered"}
		if seed%3 == 0 {
			cfg.Nodes = append(cfg.Nodes, proxmoxtest.Node{Name: "pve2", Bridges: []string{"vmbr0", "vmbr9"}})
		}
		if seed%4 == 0 { // so that a clone is migrated, or moved to another storage
			cfg.VMs[0].Config["scsi0"], cfg.VMs[0].Config["ide2"] = "local-lvm:2", "local-lvm:cloudinit"
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inWorld(t, cfg, func(w *world) {
				source := oneAmong(r, func(*provision.Spec) {}, func(*provision.Spec) {}, w.fromServedImage,
					func(s *provision.Spec) { s.Source = provision.Blank{ISO: "cephfs:iso/tools.iso"} })
				base := func() provision.Spec {
					return web(inPool, source, withBridge("vmbr0"), func(s *provision.Spec) { s.Disks[0].Storage = "ceph" })
				}
				state := oneAmong(r, "new", "new", "half built", "running", "running", "stopped")
				switch spec := base(); state {
				case "half built":
					w.killAfter(http.MethodPut, configPath, spec)
				case "running":
					w.ensure(spec)
				case "stopped":
					poweredOff(&spec)
					w.ensure(spec)
				}
				require.NoError(w, w.Idle(w.ctx))

				spec := base()
				spec.AllowRestart = r.IntN(4) > 0
				for range 1 + r.IntN(3) {
					randomEdit(r, &spec)
				}
				var grants []proxmoxtest.Grant
				p := w.provisioner()
				if r.IntN(3) == 0 {
					grants = randomGrants(w, r)
					p = w.provisioner(w.token(grants))
				}
				w.Logf("%s on %s, grants %v, spec %+v", state, cfg.Version, grants, spec)
				if w.requireAgreement(p, spec).err != nil && state == "running" {
					require.True(w, w.only().Running)
				}
			})
		})
	}
}

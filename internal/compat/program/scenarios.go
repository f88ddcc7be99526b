package program

import (
	"context"
	"maps"
	"net"
	"slices"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// What the scenarios need of the cluster, beyond the simulator's demo.
const (
	HandMadeVMID  = 150                        // a running VM without a mark
	LocalTemplate = "debian-local"             // a template on pve1's own storage
	InstallerISO  = "cephfs:iso/installer.iso" // any file
	Pool          = "ci"
	FailsOnce     = "flaky-1"  // the name of a guest whose first boot fails
	AlwaysFails   = "broken-1" // the name of a guest whose every boot fails
)

// Scenarios that a test treats apart from the rest.
const (
	// Migrated names the node on which its VM must end up.
	Migrated = "migrated-script"
	// Recreated ends with another VM than it began with.
	Recreated = "recreated"
	// RolledBack fails, and ends with no VM.
	RolledBack = "rolled-back"
)

type scenario struct {
	spec     provision.Spec
	template *provision.Spec // made first
	adopt    bool
}

// Scenarios returns the names of the scenarios that end with a VM.
func Scenarios() []string {
	all := scenarios(Config{})
	delete(all, RolledBack)
	return slices.Sorted(maps.Keys(all))
}

// scenarios has every kind of source and of seed at least once. Add to it, but change no entry: each stands for VMs
// that exist.
func scenarios(cfg Config) map[string]scenario {
	imageByURL := provision.Image{URL: cfg.ImageURL, Checksum: proxmox.Checksum(cfg.ImageChecksum)}
	all := map[string]scenario{}
	for name, edit := range map[string]func(*scenario){
		"linked-no-seed": func(s *scenario) {
			s.spec.Name, s.spec.Placement.Group = "Web-1.Example.com", "Control Plane"
			s.spec.Tags = []string{"Web", "k8s_Node", "a.b+c"}
		},
		"full-typed-config": func(s *scenario) {
			s.spec.Source = provision.Template{VMID: 9000, Clone: placement.CloneFull}
			s.spec.Disks = append(s.spec.Disks, disks.Want{Slot: "scsi1", Size: 5 * disks.GiB, Storage: "ceph"})
			s.spec.CloudInit = &provision.CloudInit{
				Config: typedConfig(), Network: staticNetwork(1), VendorData: []byte(vendorData),
				MetaData: cloudinit.MetaData{Hostname: "web", Extra: map[string]string{"zone": "no"}},
			}
			s.spec.Ready.CloudInit = true
		},
		"by-tag-jinja": func(s *scenario) {
			s.spec.Source = provision.Template{Tags: []string{"Debian-13"}}
			s.spec.CloudInit = &provision.CloudInit{Config: smallConfig(), UserData: []byte(jinjaUserData), Network: staticNetwork(2)}
		},
		Migrated: func(s *scenario) {
			s.spec.Source, s.spec.Placement.Nodes = provision.Template{Name: LocalTemplate}, []string{"pve2"}
			s.spec.CloudInit = &provision.CloudInit{Config: smallConfig(), UserData: []byte(script), Storage: "local"}
		},
		"uefi-mime": func(s *scenario) {
			s.spec.Machine.Type, s.spec.Firmware = "q35", provision.Firmware{UEFI: true, TPM: true}
			s.spec.Disks[0].Storage, s.spec.Disks[0].Options.Discard = "local-lvm", new(true)
			s.spec.CloudInit = &provision.CloudInit{Config: smallConfig(), UserData: []byte(mimeUserData)}
		},
		"image-url-windows-text": func(s *scenario) { // it has no CPU type
			s.spec.Source, s.spec.Disks[0].Storage = imageByURL, "local-lvm"
			s.spec.CloudInit = &provision.CloudInit{UserData: []byte(windowsUserData)}
		},
		"image-path-ignition": func(s *scenario) {
			s.spec.Source, s.spec.Disks[0].Storage = provision.Image{Path: cfg.ImagePath}, "ceph"
			s.spec.CPU.Type = "host"
			s.spec.CloudInit = &provision.CloudInit{UserData: []byte(ignition)}
		},
		"blank-stopped": func(s *scenario) {
			s.spec.Source, s.spec.Disks[0].Storage = provision.Blank{ISO: InstallerISO}, "ceph"
			s.spec.Power, s.spec.Extra["onboot"] = provision.PowerOff, "1"
		},
		"adopted": func(s *scenario) {
			s.adopt, s.spec.AllowRestart = true, true
		},
		"own-template-empty-seed": func(s *scenario) {
			s.template = &provision.Spec{
				Name: "base", VMID: 9100, Source: imageByURL,
				Disks: []disks.Want{{Slot: disks.Boot, Size: 4 * disks.GiB, Storage: "ceph"}},
			}
			s.spec.Source, s.spec.CloudInit = provision.Template{VMID: 9100}, &provision.CloudInit{}
		},
		"snippets": func(s *scenario) {
			s.spec.CloudInit = &provision.CloudInit{
				Snippets: true, Config: smallConfig(), UserData: []byte(windowsUserData),
				Network: staticNetwork(1), VendorData: []byte(vendorData),
			}
		},
		"snippets-dhcp": func(s *scenario) {
			s.spec.CloudInit = &provision.CloudInit{Snippets: true, UserData: []byte(script)}
		},
		"native-pool-ha": func(s *scenario) {
			s.spec.CloudInit = &provision.CloudInit{Native: nativeSettings()}
			s.spec.Pool, s.spec.HA = Pool, &proxmox.HAResource{MaxRestart: new(2)}
		},
		"loaded-user-data": func(s *scenario) {
			s.spec.CloudInit = &provision.CloudInit{
				Config:       smallConfig(),
				LoadUserData: func(context.Context) ([]byte, error) { return []byte(jinjaUserData), nil },
			}
		},
		"parts": func(s *scenario) {
			s.spec.CloudInit = &provision.CloudInit{Parts: parts, VendorData: []byte(vendorData), Slot: "ide0"}
		},
		"seed-removed": func(s *scenario) {
			s.spec.CloudInit = &provision.CloudInit{UserData: []byte(script), RemoveWhenReady: true}
			s.spec.Ready.CloudInit, s.spec.Rollback = true, true
		},
		Recreated: func(s *scenario) {
			s.spec.Name, s.spec.VMID = FailsOnce, 200
			s.spec.CloudInit = &provision.CloudInit{Config: smallConfig()}
			s.spec.Ready.CloudInit, s.spec.Ready.Recreate = true, 1
		},
		RolledBack: func(s *scenario) {
			s.spec.Name, s.spec.CloudInit = AlwaysFails, &provision.CloudInit{Config: smallConfig()}
			s.spec.Ready.CloudInit, s.spec.Rollback = true, true
		},
	} {
		s := scenario{spec: baseSpec(cfg)}
		edit(&s)
		all[name] = s
	}
	return all
}

func baseSpec(cfg Config) provision.Spec {
	spec := provision.Spec{
		Name: "web-1", Source: provision.Template{Name: "debian-13"}, Description: cfg.Description,
		Cores: 2, MemoryMiB: 2048,
		Disks: []disks.Want{{Slot: disks.Boot, Size: 20 * disks.GiB}},
		NICs:  map[int]proxmox.NIC{0: {Bridge: "vmbr0"}},
		Extra: map[string]string{},
	}
	if cfg.FixedIDs {
		spec.Extra["smbios1"] = "uuid=0f8fad5b-d9cb-469f-a165-70867728950e"
		spec.NICs[0] = proxmox.NIC{Bridge: "vmbr0", MAC: net.HardwareAddr{0x52, 0x54, 0x00, 0x12, 0x34, 0x56}}
	}
	return spec
}

package provision

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/firewall"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// The literals here are in users' clusters. A release that fails one of these tests loses their VMs.

func TestImageFileNamesStayAsStored(t *testing.T) {
	image, err := Image{Checksum: "d41d8cd98f00b204e9800998ecf8427e", Format: disks.FormatQCOW2, Storage: "nfs"}.volume(nil, "")
	require.NoError(t, err)
	assert.EqualValues(t, "nfs:import/pvekit1-image-3304adc7ac435ad7d017246b.qcow2", image)
}

// A changed fingerprint would call every VM's source or seed changed.
func TestFingerprintsStayAsStored(t *testing.T) {
	var got []string
	for _, source := range []Source{
		Template{VMID: 9000, Name: " Debian-13", Tags: []string{"b", "A"}},
		Image{URL: "https://images.example/a.qcow2", Checksum: "MD5:d41d8cd98f00b204e9800998ecf8427e"}, Image{Path: "a.raw"}, Blank{},
	} {
		got = append(got, source.clean(new(fieldErrors)).fingerprint())
	}
	got = append(got, (&desired{Spec: Spec{Source: Blank{}}, op: opEnsureTemplate}).sourceFingerprint())

	vm := &observed{vmRecord: &vmRecord{config: proxmox.NewVMConfig(map[string]string{"smbios1": "uuid=6f9619ff-8b86-4011-b42d-00cf4fc964ff"})}}
	for _, c := range []CloudInit{{UserData: []byte("#!/bin/sh\n")}, {Native: &proxmox.CloudInit{User: "ops", Password: "x"}}} {
		g, f := (&Provisioner{owner: "prod"}).inspect(Spec{Name: "web-1", Source: Blank{}, CloudInit: &c}, opEnsure)
		require.Empty(t, f)
		rendered, err := g.render(vm)
		require.NoError(t, err)
		got = append(got, rendered.Fingerprint)
	}
	assert.Equal(t, []string{
		"c403387291ac", "d58ad3a93409", "c03ad6b8bed3", "5bcf177b9c08", "031084fc02eb", "42754d397d21", "922d56ec67d7",
	}, got)
}

func TestUniqueNamesStayAsStored(t *testing.T) {
	assert.Equal(t, "cp-0-a-77874e0eaac9", UniqueName("CP_0.a", "default"))
	assert.Equal(t, "8a211615f7ac", UniqueName("…"))
	assert.NotEqual(t, UniqueName("cp-0", "a"), UniqueName("cp-0", "b"))
	assert.Regexp(t, `^a{49}-[0-9a-f]{12}$`, UniqueName(strings.Repeat("a", 49)+"-"+strings.Repeat("b", 200)))
}

func inspected(t *testing.T, spec Spec) *desired {
	t.Helper()
	spec.Name, spec.Source = "web-1", Blank{}
	g, f := (&Provisioner{owner: "prod"}).inspect(spec, opEnsure)
	require.Empty(t, f)
	return g
}

func TestTheFingerprintsOfLaterSourcesStayAsStored(t *testing.T) {
	for want, source := range map[string]Source{
		"a95747a855e4": Template{VMID: 100, Snapshot: "before"},
		"080fa7fbfc8c": Image{Volume: "nfs:import/a.qcow2"},
		"a96adf5a9f52": Archive{Volume: "local:vztmpl/a.tar.zst"},
		"a217e2399c1f": Archive{Appliance: "Debian-13-standard"},
		"405c848ef908": Archive{URL: "https://images.example/a.tar.xz", Checksum: "MD5:d41d8cd98f00b204e9800998ecf8427e"},
	} {
		assert.Equal(t, want, source.clean(new(fieldErrors)).fingerprint(), source)
	}
}

func TestTheFingerprintsOfALocalImageStayAsStored(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("a.raw", []byte("disk"), 0o600))
	require.NoError(t, os.Chtimes("a.raw", time.Time{}, time.Unix(1700000000, 0)))
	image := Image{Path: "a.raw", Format: disks.FormatRaw, Storage: "nfs"}
	assert.Equal(t, stored.ImageFile{Path: "0486059bb4fe", Content: "466e55e2aaae"}, new(Provisioner).identifyImage(t.Context(), &desired{Spec: Spec{Source: image}}))
	assert.Equal(t, "43cb875d2e2c", pathFingerprint(filepath.FromSlash("./images/a.raw")))
	volume, err := image.volume(nil, "")
	require.NoError(t, err)
	assert.EqualValues(t, "nfs:import/pvekit1-image-baf9c79ee05da477685ddb26.raw", volume)
}

func TestTheFingerprintsOfLaterSeedsStayAsStored(t *testing.T) {
	vm := &observed{vmRecord: &vmRecord{config: proxmox.NewVMConfig(map[string]string{
		"smbios1": "uuid=6f9619ff-8b86-4011-b42d-00cf4fc964ff", "net0": "virtio=BC:24:11:00:00:01", "net1": "virtio=BC:24:11:00:00:02",
	})}}
	vm.Mark.Address = "192.0.2.5"
	addresses := func(nic int) *AddressRange {
		return &AddressRange{
			Network: netip.MustParsePrefix("192.0.2.0/24"), Gateway: netip.MustParseAddr("192.0.2.1"),
			Nameservers: []netip.Addr{netip.MustParseAddr("192.0.2.53")}, NIC: nic,
		}
	}
	// Each is the mark's seed, seed-parts and seed-password.
	for want, spec := range map[string]Spec{
		"437054a86914 3aad50_84ef6e_92382f_000f11_af4a59": {CloudInit: &CloudInit{}, Address: addresses(0)},
		"99de0a34af29 3aad50_84ef6e_edfb74_000f11_af4a59": {CloudInit: &CloudInit{}, Address: addresses(1)},
		"5da157b9f078 3aad50_84ef6e_78b148_cbc28b_af4a59": {CloudInit: &CloudInit{NetworkConfig: []byte("version: 2\n"), VendorData: []byte("#!/bin/sh\n")}},
		"7a4fd42d0562 000f11_84ef6e_e45c90_000f11_af4a59": {CloudInit: &CloudInit{OS: cloudinit.Flatcar}, Address: addresses(0)},
		"1854cbb43554 000f11_84ef6e_021470_000f11_af4a59": {CloudInit: &CloudInit{OS: cloudinit.FedoraCoreOS}, Address: addresses(0)},
		"848c1d161e8b 000f11_84ef6e_d0c50c_000f11_af4a59": {CloudInit: &CloudInit{OS: cloudinit.Talos}, Address: addresses(0)},
		"5044cade5ee3 000f11_0e2b44_f03c7b_000f11_af4a59": {CloudInit: &CloudInit{OS: cloudinit.Windows}, Address: addresses(0)},

		"925acc5f9edc 13a287_000f11_26f1c2_000f11_8117be 03d0bc7cc8a3": {
			CloudInit: &CloudInit{Native: &proxmox.CloudInit{User: "ops", Password: "x"}}, Address: addresses(0),
		},
	} {
		rendered, err := inspected(t, spec).withAddress(vm).render(vm)
		require.NoError(t, err)
		assert.Equal(t, want, strings.TrimSpace(rendered.Fingerprint+" "+string(rendered.Parts)+" "+rendered.PasswordFingerprint))
	}
}

func TestTheOtherValuesOfTheMarkStayAsStored(t *testing.T) {
	assert.Equal(t, "a17d9f4c1dff", generationOf(" January "))
	assert.Equal(t, "82798a1d69a4", (&vmRestore{backup: "local:backup/a.vma"}).fingerprint())
	assert.Equal(t, "-", emptySlot)

	keys := containerWant{ContainerSpec: ContainerSpec{SSHAuthorizedKeys: []string{"ssh-rsa  B b\n# old", "ssh-rsa A a"}}}
	assert.Equal(t, "d2f6c8e2d1ea", keys.keysFingerprint())

	config := proxmox.NewVMConfig(map[string]string{"scsi0": "thin:vm-100-disk-0", "unused0": "ceph:vm-100-disk-1"})
	vm := &observed{vmRecord: newVMRecord(proxmox.VMRef{Node: "pve1", ID: 100}, "", config)}
	assert.Equal(t, "a20406326104", vm.diskLayout())

	g := inspected(t, Spec{
		Placement:   placement.Rules{Nodes: []string{"pve1"}},
		Disks:       []disks.Want{{Volume: "ceph:vm-100-disk-1", Slot: "scsi4", Remove: disks.Detach}},
		Volumes:     []Volume{{Name: "Data", Slot: "scsi1", Storage: "nfs", Options: disks.Options{Format: disks.FormatQCOW2}}},
		Attachments: []Attachment{{Slot: "scsi2", Volume: "ceph:vm-9999-a"}, {Slot: "scsi3", HostDisk: "/dev/sdb"}},
	})
	assert.EqualValues(t, "data_id.e0e381bb0af3_host.a5bc87715b86", g.noteAttachments(vm, g.attachments).Claims)
	g.noteVolumes(vm, &vm.Mark)
	assert.Equal(t, "dbc4025043d5", vm.Mark.Detached)
	file, err := volumeFileName(g.attachments[0], "nfs")
	require.NoError(t, err)
	assert.Equal(t, "vm-999365972-pvekit1-data-a59ebd10ce56.qcow2", file)
}

func TestNotesAndCommentsStayAsStored(t *testing.T) {
	assert.Equal(t, "pvekit1 ns%2Fprod+1/web-1 ", backupNotes(stored.Identity{Owner: "ns/prod 1", Name: "web-1"}))
	saved := archive{Backup: proxmox.Backup{Notes: "pvekit1 prod/web-1 before+1%2F2"}, vm: &vmRecord{config: new(proxmox.VMConfig)}}
	saved.vm.Mark.Identity = stored.Identity{Owner: "prod", Name: "web-1"}
	assert.Equal(t, "before 1/2", saved.describe().Label)
	assert.Equal(t, "ssh [pvekit]", firewall.Marked(proxmox.FirewallRule{Comment: "ssh"}).Comment)
}

func TestTheWordsOfAProgressStayAsStored(t *testing.T) {
	for _, phase := range strings.Split("locating,creating,configuring,migrating,preparing disks,seeding,starting,booting,"+
		"stopping,destroying,backing up,restoring,done", ",") {
		assert.Contains(t, phaseReasons, Phase(phase))
	}
	assert.Len(t, phaseReasons, 13, "add the new phase to this test, and to docs/stored-formats.md")

	p := New(nil, "prod")
	for want, spec := range map[string]Spec{"cb12962dc586": {Name: "Web-1"}, "6cdac47228c9": ContainerSpec{Name: "Web-1"}.spec()} {
		assert.Equal(t, want, p.newVMRun(p.identify(spec, new(fieldErrors)), "").progress.For)
	}
}

package provision

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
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

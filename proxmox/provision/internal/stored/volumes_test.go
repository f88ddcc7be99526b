package stored

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
)

func TestTheNamesOfVolumesStay(t *testing.T) {
	assert.Equal(t, "vm-999365972-pvekit1-db-data-a59ebd10ce56", VolumeFile("prod", "db-data"))
	for id, want := range map[disks.VolumeID]string{
		"ceph:vm-999365972-pvekit1-db-data-a59ebd10ce56":                "db-data",
		"nfs:999365972/vm-999365972-pvekit1-db-data-a59ebd10ce56.qcow2": "db-data",
		"ceph:vm-999365972-pvekit1-db-data-000000000000":                "",
		"ceph:vm-100-pvekit1-db-data-a59ebd10ce56":                      "",
		"ceph:vm-999365972-disk-0":                                      "",
	} {
		name, _ := VolumeName("prod", id)
		assert.Equal(t, want, name, id)
	}
}

func TestTheFieldsAndTagsOfVolumesAndAddressesStay(t *testing.T) {
	const line = "pvekit/1 owner=prod name=db vmid=100 state=kept address=2001%3Adb8%3A%3A5 static=192.0.2.7_192.0.2.8 " +
		"firewall-at=1700000000 claims=logs attached.scsi1=data"
	m, _, err := ParseMark(line)
	require.NoError(t, err)
	assert.Empty(t, m.unknown)
	assert.Equal(t, line, m.String())
	assert.Equal(t, []string{
		"pvekit1-owner-prod", "pvekit1-name-db", "pvekit1-address-2001_3adb8_3a_3a5", "pvekit1-volume-data", "pvekit1-volume-logs",
	}, m.Tags())
}

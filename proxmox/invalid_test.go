package proxmox_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
)

func TestIsInvalidCoversFourSentinelsThatStayApart(t *testing.T) {
	_, badClient := proxmox.NewClient("")
	_, badSize := disks.ParseSize("many")
	badPolicy := placement.Policy{Strategy: "none such"}.Validate()
	failures := map[error]error{
		proxmox.ErrInvalid: badClient, disks.ErrInvalid: badSize, placement.ErrInvalid: badPolicy,
		cloudinit.ErrInvalid: errors.Join(&cloudinit.FieldError{Field: "Hostname"}),
	}
	assert.Len(t, failures, 4)
	for own, err := range failures {
		assert.True(t, proxmox.IsInvalid(own), "%v", own)
		assert.True(t, proxmox.IsInvalid(err), "%v", err)
		for sentinel := range failures {
			assert.Equal(t, errors.Is(own, sentinel), errors.Is(err, sentinel), "%v is %v", err, sentinel)
		}
	}
	assert.NotErrorIs(t, disks.ErrInvalid, proxmox.ErrInvalid)
	for _, err := range []error{nil, proxmox.ErrNotFound, disks.ErrRefused, errors.New("invalid argument")} {
		assert.False(t, proxmox.IsInvalid(err), "%v", err)
	}
}

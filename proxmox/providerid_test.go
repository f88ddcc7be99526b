package proxmox_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
)

func TestBothFormsOfProviderIDAreReadAndWritten(t *testing.T) {
	for text, want := range map[string]proxmox.ProviderID{
		"proxmox://" + storedUUID: {UUID: storedUUID},
		"proxmox://Region-1/100":  {Region: "Region-1", VMID: 100},
		"proxmox:///100":          {VMID: 100},
	} {
		assert.Equal(t, text, want.String())
		untidy := " " + strings.NewReplacer("proxmox", "Proxmox", storedUUID, strings.ToUpper(storedUUID)).Replace(text) + "/\r\n"
		for _, spelling := range []string{text, untidy} {
			id, err := proxmox.ParseProviderID(spelling)
			require.NoError(t, err)
			assert.Equal(t, want, id)
		}
	}
}

func TestAForeignProviderIDIsRefused(t *testing.T) {
	for _, text := range []string{"", "proxmox://", "aws:///zone/100", "proxmox://100", "proxmox://r/99", "proxmox://r/z/100", storedUUID} {
		_, err := proxmox.ParseProviderID(text)
		assert.ErrorIs(t, err, proxmox.ErrInvalid, text)
	}
}

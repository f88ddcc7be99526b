package apicheck

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/snippets"
)

func errorOf[T any](_ T, err error) error { return err }

// A pure package has its own ErrInvalid, since it imports no other. Those that take a client use the client's.
func TestBadInputIsAnErrInvalid(t *testing.T) {
	client, err := proxmox.NewClient("127.0.0.1:1", proxmox.WithToken("a@pve!b", "c"))
	require.NoError(t, err)
	writer, err := snippets.New(client, snippets.WithPassword("a"), snippets.WithKnownHosts(emptyFile(t)))
	require.NoError(t, err)
	drive, err := disks.Parse("scsi0", "ceph:vm-100-disk-0,cache=lots")
	require.NoError(t, err)
	for class, errs := range map[error][]error{
		disks.ErrInvalid: {
			errorOf(disks.Parse("scsi99", "ceph:1")), errorOf(disks.Parse("scsi0", "")), errorOf(disks.ParseSize("20GB")),
			errorOf(disks.ParseSlot("sda")), errorOf(disks.ParseVolumeID("ceph")), drive.Validate(),
			errorOf(drive.With(disks.Options{AIO: "fast"})),
		},
		cloudinit.ErrInvalid: {
			cloudinit.Config{Users: []cloudinit.User{{}}}.Validate(), errorOf(cloudinit.MetaData{}.Render()),
			cloudinit.Network{Version: 3}.Validate(),
		},
		placement.ErrInvalid: {placement.Request{}.Validate(), placement.Policy{Strategy: "random"}.Validate()},
		proxmox.ErrInvalid: {
			errorOf(proxmox.NewClient("")), errorOf(proxmox.ParseUPID("a")), errorOf(proxmox.ParseChecksum("a")),
			errorOf(proxmox.ParseProviderID("a")), (&proxmox.VMConfig{Name: "a b"}).Validate(),
			guest.Conditions{Files: []string{"relative"}}.Validate(),
			errorOf(snippets.New(client)), writer.WriteSnippet(t.Context(), "pve1", "local:iso/a.iso", nil),
			writer.WriteSnippet(t.Context(), "pve1", "local:snippets/a", make([]byte, 2<<20)),
			writer.Distribute(t.Context(), nil, "local:snippets/a", nil),
		},
	} {
		for i, err := range errs {
			assert.ErrorIs(t, err, class, "case %d", i)
		}
	}
}

func emptyFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "empty")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	return path
}

func TestSecretTextShowsOnlyThroughReveal(t *testing.T) {
	const text = "hunter22"
	for _, secret := range []interface{ Reveal() string }{proxmox.Password(text), guest.Output(text)} {
		assert.Equal(t, text, secret.Reveal())
		for _, verb := range "vsqdxt" {
			for _, flag := range []string{"%", "%+", "%#"} {
				printed := fmt.Sprintf(flag+string(verb), secret)
				assert.NotContains(t, printed, text)
				assert.NotContains(t, printed, fmt.Sprintf("%x", text))
			}
		}
		encoded, err := json.Marshal(secret)
		require.NoError(t, err)
		assert.NotContains(t, string(encoded), text)
	}
}

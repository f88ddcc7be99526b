package proxmox_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func seedStorage() proxmox.StorageConfig {
	return proxmox.StorageConfig{
		Name: "seeds", Type: "dir", Path: "/srv/seeds", Nodes: []string{"pve1", "pve2"},
		Content: []proxmox.Content{proxmox.ContentISO, proxmox.ContentSnippets},
		Extra:   keyValues{"content-dirs": "iso=cds,snippets=custom/snippets", "create-subdirs": "1"},
	}
}

func TestAStorageThatWasReadCanBeDefinedAgainAndStillHasItsFiles(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.Storage.CreateConfig(l.ctx, seedStorage()))
		assert.ErrorIs(t, l.Storage.CreateConfig(l.ctx, seedStorage()), proxmox.ErrExists)
		read, err := l.Storage.Config(l.ctx, "seeds")
		require.NoError(t, err)
		assert.Equal(t, seedStorage(), read)
		iso, err := l.Storage.Upload(l.ctx, proxmox.Upload{
			Node: "pve2", Storage: "seeds", Content: proxmox.ContentISO, Name: "a.iso", Body: bytes.NewReader([]byte("iso")), Size: 3,
		})
		require.NoError(t, err)

		for range 2 {
			require.NoError(t, l.Storage.DeleteConfig(l.ctx, "seeds"))
		}
		_, err = l.Storage.Volume(l.ctx, "pve2", iso)
		assert.ErrorIs(t, err, proxmox.ErrNotFound)

		require.NoError(t, l.Storage.CreateConfig(l.ctx, read))
		volumes, err := l.Storage.Volumes(l.ctx, "pve2", "seeds", proxmox.VolumeOptions{})
		require.NoError(t, err)
		require.Len(t, volumes, 1)
		assert.Equal(t, iso, volumes[0].ID)
	})
}

func TestAnUploadFollowsAStorageThatWasDefinedAnew(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for _, want := range []proxmox.UploadRoute{proxmox.RouteShared, proxmox.RouteDirect} {
			config := seedStorage()
			config.Shared = want == proxmox.RouteShared
			require.NoError(t, l.Storage.CreateConfig(l.ctx, config))
			_, err := l.Storage.Upload(l.ctx, proxmox.Upload{
				Node: "pve2", Storage: "seeds", Content: proxmox.ContentISO, Name: "a.iso", Body: bytes.NewReader([]byte("iso")), Size: 3,
				Progress: func(p proxmox.UploadProgress) { assert.Equal(t, want, p.Route) },
			})
			require.NoError(t, err)
			require.NoError(t, l.Storage.DeleteConfig(l.ctx, "seeds"))
		}
	})
}

func TestAStorageIsDefinedHoweverItIsTyped(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.Storage.CreateConfig(l.ctx, proxmox.StorageConfig{
			Name: " seeds", Type: "Dir ", Path: "/srv/seeds/\r\n", Nodes: []string{"pve2 ", " pve1"},
			Content: []proxmox.Content{"Snippets", " ISO"},
			Extra:   keyValues{"Content-Dirs": "snippets=custom/snippets,iso=cds", "create-subdirs ": "1\n", "format": ""},
		}))
		read, err := l.Storage.Config(l.ctx, "seeds")
		require.NoError(t, err)
		assert.Equal(t, seedStorage(), read)
	})
}

func TestABadStorageDefinitionIsRefusedWithItsCause(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		for cause, config := range map[string]proxmox.StorageConfig{
			"needs a name":                    {Type: "dir", Path: "/srv/a"},
			`"type" has a field of its own`:   {Name: "new", Type: "dir", Extra: keyValues{"type": "nfs"}},
			"required option 'thinpool'":      {Name: "new", Type: "lvmthin", Extra: keyValues{"vgname": "pve"}},
			"unexpected property 'shared'":    {Name: "new", Type: "rbd", Shared: true},
			"illegal path":                    {Name: "new", Type: "dir", Path: "/srv/a b"},
			"invalid content type 'snippet'":  {Name: "new", Type: "dir", Path: "/srv/a", Content: []proxmox.Content{"snippet"}},
			"not support content type 'none'": {Name: "new", Type: "rbd", Content: []proxmox.Content{proxmox.ContentISO}},
		} {
			err := l.Storage.CreateConfig(l.ctx, config)
			assert.ErrorContains(t, err, cause)
			assert.ErrorIs(t, err, proxmox.ErrInvalid, cause)
		}
		_, err := l.Storage.Config(l.ctx, "new")
		assert.ErrorIs(t, err, proxmox.ErrNotFound)
		assert.Empty(t, l.writes(func() { assert.ErrorIs(t, l.Storage.DeleteConfig(l.ctx, ""), proxmox.ErrInvalid) }))
	})
}

func TestDefiningAStorageNeedsThePrivilegeOnAllOfThem(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		client := l.withGrants(proxmoxtest.Grant{Path: "/storage/cephfs", Role: "PVEDatastoreAdmin"})
		for _, err := range []error{client.Storage.CreateConfig(l.ctx, seedStorage()), client.Storage.DeleteConfig(l.ctx, "cephfs")} {
			var detail *proxmox.Error
			require.ErrorAs(t, err, &detail)
			assert.Equal(t, "/storage", detail.ACLPath)
			assert.Equal(t, []string{"Datastore.Allocate"}, detail.Privileges)
		}
	})
}

func TestADeletedStorageLeavesItsPoolsAndLosesItsPermissions(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		require.NoError(t, l.Storage.CreateConfig(l.ctx, seedStorage()))
		require.NoError(t, l.Pools.Ensure(l.ctx, "ci", proxmox.PoolOptions{}))
		require.NoError(t, l.Pools.AddStorage(l.ctx, "ci", "seeds"))
		user := l.withGrants(proxmoxtest.Grant{Path: "/storage/seeds", Role: "PVEDatastoreUser"})
		_, err := user.Storage.Config(l.ctx, "seeds")
		require.NoError(t, err)

		require.NoError(t, l.Storage.DeleteConfig(l.ctx, "seeds"))
		require.NoError(t, l.Storage.CreateConfig(l.ctx, seedStorage()))
		_, err = user.Storage.Config(l.ctx, "seeds")
		assert.ErrorIs(t, err, proxmox.ErrNotFound)
		pool, err := l.Pools.Get(l.ctx, "ci")
		require.NoError(t, err)
		assert.Empty(t, pool.Storages)
	})
}

func TestANewStorageIsListedWithoutFiguresUntilTheNextStatistics(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		known := func() (known []bool) {
			resources, err := l.Cluster.Resources(l.ctx, proxmox.ResourceOptions{Kind: proxmox.ResourceStorages})
			require.NoError(t, err)
			for _, s := range resources.Storages {
				if s.Name == "seeds" {
					known = append(known, s.Known)
				}
			}
			return known
		}
		require.Empty(t, known())
		require.NoError(t, l.Storage.CreateConfig(l.ctx, seedStorage()))
		assert.Equal(t, []bool{false, false}, known())
		time.Sleep(15 * time.Second)
		assert.Equal(t, []bool{true, true}, known())
	})
}

func TestAStoragesSecretsAreSentButNeverShown(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		const key = "AQDsecretsecret=="
		config := proxmox.StorageConfig{Name: "far", Type: "rbd", Secrets: map[string]proxmox.Password{"keyring": key}}
		// Only the secret that was really sent can be blanked in the reply.
		l.cluster.AddFault(proxmoxtest.Fault{Method: http.MethodPost, Path: "/storage", Nth: 1, Message: "bad key " + key})
		refusal := l.Storage.CreateConfig(l.ctx, config)
		require.ErrorContains(t, refusal, "bad key [redacted]")
		require.NoError(t, l.Storage.CreateConfig(l.ctx, config))
		read, err := l.Storage.Config(l.ctx, "far")
		require.NoError(t, err)
		encoded, err := json.Marshal(config)
		require.NoError(t, err)
		assert.NotContains(t, fmt.Sprintf("%v %+[1]v %#[1]v %v %s", config, read, encoded), key)
		assert.Equal(t, "<hidden>", l.cluster.Requests()[0].Params.Get("keyring"))
	})
}

func TestADiskIsImportedFromAPathOnTheNodeOnlyByRoot(t *testing.T) {
	inVMLab(t, func(t *testing.T, l vmLab) {
		cfg := &proxmox.VMConfig{}
		require.NoError(t, cfg.Set("scsi0", "local-lvm:0,import-from=/var/lib/vz/images/debian.qcow2"))
		err := l.outcome(l.VMs.Create(l.ctx, proxmox.VMRef{Node: "pve1", ID: 200}, cfg, proxmox.CreateOptions{}))
		assert.ErrorIs(t, err, proxmox.ErrRootOnly)
	})
}

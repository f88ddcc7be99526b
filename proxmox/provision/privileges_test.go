package provision_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func templateInPool(cfg *proxmoxtest.Config) { cfg.VMs[0].Pool = "ci" }

func inPool(s *provision.Spec) { s.Pool = "ci" }

// leastGrants is the table of docs/privileges.md.
func (w *world) leastGrants() []proxmoxtest.Grant {
	agent := []string{"VM.GuestAgent.Audit", "VM.GuestAgent.FileRead"}
	if version, _ := w.client().Version(w.ctx); !version.AtLeast(9, 0) {
		agent = []string{"VM.Monitor"}
	}
	return []proxmoxtest.Grant{
		{Path: "/pool/ci", Privileges: append(agent, "VM.Allocate", "VM.Audit", "VM.Clone", "VM.PowerMgmt", "VM.Config.CDROM",
			"VM.Config.Cloudinit", "VM.Config.CPU", "VM.Config.Disk", "VM.Config.HWType", "VM.Config.Memory", "VM.Config.Network",
			"VM.Config.Options")},
		{Path: "/storage/ceph", Privileges: []string{"Datastore.AllocateSpace"}},
		{Path: "/storage/cephfs", Privileges: []string{"Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.AllocateTemplate"}},
		{Path: "/sdn/zones/localnetwork/vmbr0", Privileges: []string{"SDN.Use"}},
	}
}

func (w *world) token(grants []proxmoxtest.Grant) proxmox.Option {
	id, secret, err := w.AddToken(grants...)
	require.NoError(w, err)
	return proxmox.WithToken(id, secret)
}

func TestATokenLimitedToOnePoolDoesTheWholeLifeCycle(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(templateInPool, withVMs(stranger(100, "a"), stranger(101, "b"), stranger(103, "c"))), func(w *world) {
		token := w.token(w.leastGrants())
		spec := web(inPool, within(100, 103), func(s *provision.Spec) { s.Ready.CloudInit, s.CloudInit.RemoveWhenReady = true, true })
		report, err := w.provisioner(token).Preflight(w.ctx, spec)
		require.NoError(w, err)
		assert.True(w, report.OK(), report)
		assert.NotContains(w, report.String(), "privilege:")

		vm, err := w.provisioner(token).Ensure(w.ctx, spec)
		require.NoError(w, err)
		assert.Equal(w, 102, vm.Ref.ID)
		assert.Equal(w, "ci", w.only().Pool)
		assert.Empty(w, w.seeds())

		spec.Cores, spec.AllowRestart = 4, true
		spec.Disks = append(spec.Disks, disks.Want{Slot: "scsi1", Size: disks.GiB})
		_, err = w.provisioner(token).Ensure(w.ctx, spec)
		require.NoError(w, err)
		assert.Equal(w, "4", w.only().Config["cores"])

		spec.Ready, spec.CloudInit = provision.Readiness{}, nil
		again := w.requests(func() { _, err = w.provisioner(token).Ensure(w.ctx, spec) })
		require.NoError(w, err)
		assert.LessOrEqual(w, len(again), 4)
		assert.Empty(w, writes(again))

		for range 2 { // to this token a destroyed VM answers 403, not "does not exist"
			require.NoError(w, w.provisioner(token).Destroy(w.ctx, spec))
		}
		assert.Empty(w, w.made())
		w.requireTidy()
	})
}

func TestAPoolsTokenAwaitsItsOwnInvisibleClone(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(templateInPool, slowClones), func(w *world) {
		token := w.token(w.leastGrants())
		w.killAfter(http.MethodPost, clonePath, web(inPool), token)
		_, err := w.provisioner(token).Ensure(w.ctx, web(inPool))
		require.NoError(w, err)
		w.only()
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
	})
}

func TestARivalsCloneThatJoinsThePoolAfterTheListingIsNotMovedThere(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(templateInPool, slowClones), func(w *world) {
		token := w.token(append(w.leastGrants(),
			proxmoxtest.Grant{Path: "/vms", Privileges: []string{"VM.Audit"}},
			proxmoxtest.Grant{Path: "/pool/ci", Privileges: []string{"Pool.Audit"}}))
		w.killAfter(http.MethodPost, clonePath, web(inPool), token)
		w.AddFault(proxmoxtest.Fault{Method: http.MethodGet, Path: "/cluster/resources", Nth: 1, After: true, Hook: func(proxmoxtest.Request) {
			assert.NoError(w, w.Idle(w.ctx))
		}})
		vm, err := w.provisioner(token).Ensure(w.ctx, web(inPool))
		require.NoError(w, err)
		assert.Equal(w, []string{"ci", "ci"}, []string{vm.Pool, w.only().Pool})
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
	})
}

func TestRivalsWithDifferentPoolTokensEndWithOneVM(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool, slowClones), func(w *world) {
		w.killAfter(http.MethodPost, clonePath, web(inPool), w.token(w.leastGrants())) // its task is hidden from the other
		vm, err := w.provisioner(w.token(w.leastGrants())).Ensure(w.ctx, web(inPool))
		require.NoError(w, err)
		assert.Equal(w, 2, w.count(http.MethodPost, clonePath))
		assert.Equal(w, vm.Ref.ID, w.only().VMID)
		w.requireTidy()
	})
}

func TestAPoolsTokenWaitsForItsTasksWithoutSysAudit(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool, slowClones), func(w *world) {
		p := provision.New(w.client(w.token(w.leastGrants())), owner, provision.WithConcurrency(12), provision.WithStorageLimit(12))
		w.requireOneOfEach([][]provision.Result{p.EnsureAll(w.ctx, fleet("web", 12, inPool))}, 12)
		assert.Zero(w, w.count("", "/cluster/tasks"), "that list is empty for such a token")
	})
}

func TestALockThatNoVisibleTaskExplainsIsWaitedForOnlySoLong(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool), func(w *world) {
		p := w.provisioner(w.token(w.leastGrants()))
		vm, err := p.Ensure(w.ctx, web(inPool))
		require.NoError(w, err)
		require.NoError(w, w.SetVMConfig(vm.Ref.ID, "lock", "backup"))
		began := time.Now()
		assert.ErrorIs(w, p.Destroy(w.ctx, web()), provision.ErrLeftoverLock)
		assert.InDelta(w, 10, time.Since(began).Minutes(), 1)
		assert.True(w, w.only().Running)
	})
}

func TestPreflightNamesEachPrivilegeThatIsLeftOut(t *testing.T) {
	t.Parallel()
	onBothVersions(t, demo(templateInPool), func(w *world) {
		spec := web(inPool, func(s *provision.Spec) {
			s.Ready.CloudInit, s.Disks[0].Storage, s.CloudInit.Storage = true, "ceph", "cephfs"
		})
		for i, grant := range w.leastGrants() {
			for j, privilege := range grant.Privileges {
				grants := w.leastGrants()
				grants[i].Privileges = slices.Delete(grants[i].Privileges, j, j+1)
				report, err := w.provisioner(w.token(grants)).Preflight(w.ctx, spec)
				require.NoError(w, err)
				assert.Regexp(w, `seems to lack ([\w.]+, )*`+regexp.QuoteMeta(privilege)+`[,\n]`, report.String())
			}
		}
	})
}

func TestPreflightsCommandsGrantWhatIsNeeded(t *testing.T) {
	t.Parallel()
	command := regexp.MustCompile(`^pveum role add \S+ --privs (\S+) && pveum acl modify '(\S+)' `)
	onBothVersions(t, demo(), func(w *world) {
		grants := []proxmoxtest.Grant{{Path: "/", Role: "PVEAuditor"}}
		spec := web(func(s *provision.Spec) { s.Ready.CloudInit = true })
		report, err := w.provisioner(w.token(grants)).Preflight(w.ctx, spec)
		require.NoError(w, err)
		assert.Contains(w, report.String(), "error: web-1: privilege: permission denied: the caller lacks VM.Clone on /vms/9000")
		for _, finding := range report {
			if finding.Name != "" { // the commands are for all specs at once
				continue
			}
			match := command.FindStringSubmatch(finding.Suggestion)
			require.NotNil(w, match, finding)
			grants = append(grants, proxmoxtest.Grant{Path: match[2], Privileges: strings.Split(match[1], ",")})
		}
		p := w.provisioner(w.token(grants))
		_, err = p.Ensure(w.ctx, spec)
		require.NoError(w, err, fmt.Sprint(report))
		require.NoError(w, p.Destroy(w.ctx, spec))
		w.requireTidy()
	})
}

func TestATokenThatCouldNotSeeItsCloneMakesNone(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		grants := w.leastGrants()
		grants[0] = proxmoxtest.Grant{Path: "/vms", Privileges: []string{"VM.Allocate"}}
		grants = append(grants, proxmoxtest.Grant{Path: "/vms/9000", Privileges: []string{"VM.Clone", "VM.Audit"}})
		_, err := w.provisioner(w.token(grants)).Ensure(w.ctx, web())
		assert.ErrorIs(w, err, proxmox.ErrPermission)
		assert.Empty(w, w.made())
	})
}

func TestAFailedPollOfAnInvisibleCloneMakesNoSecond(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool, func(c *proxmoxtest.Config) { c.Timing.Tasks = map[string]time.Duration{"qmclone": time.Minute} }), func(w *world) {
		token := w.token(w.leastGrants())
		w.killAfter(http.MethodPost, clonePath, web(inPool), token)
		status, err := w.provisioner(token).Reconcile(w.ctx, web(inPool), "")
		require.NoError(w, err)
		stop := w.AddFault(proxmoxtest.Fault{Path: "/nodes/*/tasks/*/status", Status: 596, Message: "Connection timed out"})
		_, _ = w.provisioner(token).Reconcile(w.ctx, web(inPool), status.Progress)
		stop()
		assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
	})
}

func TestALongBackupThatTheTokenCannotSeeIsNoPermanentFailure(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool), func(w *world) {
		require.NoError(w, w.SetVMConfig(w.ensure(web(inPool)).Ref.ID, "lock", "backup"))
		err := w.provisioner(w.token(w.leastGrants())).Destroy(w.ctx, web())
		assert.ErrorContains(w, err, "cannot see")
		assert.False(w, provision.IsPermanent(err))
	})
}

func TestPreflightAsksOnlyForTheBridgeThatTwoNICsShare(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(templateInPool), func(w *world) {
		spec := web(inPool, func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{0: {Bridge: "vmbr0"}, 1: {Bridge: "vmbr0"}} })
		report, err := w.provisioner(w.token(w.leastGrants())).Preflight(w.ctx, spec)
		require.NoError(w, err)
		assert.True(w, report.OK(), report)
		assert.NotContains(w, report.String(), "privilege:")
	})
}

func TestANICWithoutABridgeTakesRootOnVersion8(t *testing.T) {
	t.Parallel()
	behindNAT := proxmoxtest.VM{VMID: 9100, Node: "pve1", Config: map[string]string{
		"name": "behind-nat", "template": "1", "scsi0": "ceph:1", "net0": "virtio",
	}}
	for name, edit := range map[string]specEdit{
		"in the spec":     func(s *provision.Spec) { s.NICs = map[int]proxmox.NIC{1: {Model: proxmox.NICE1000}} },
		"in the template": func(s *provision.Spec) { s.Source = provision.Template{Name: "behind-nat"} },
	} {
		t.Run(name, func(t *testing.T) {
			const warning = "a NIC without a bridge"
			spec := web(poweredOff, edit)
			on := func(v proxmoxtest.Version) proxmoxtest.Config {
				return demo(withVMs(behindNAT), func(cfg *proxmoxtest.Config) { cfg.Version = v })
			}
			inWorld(t, on(proxmoxtest.Version84), func(w *world) {
				report, err := w.provisioner().Preflight(w.ctx, spec)
				require.NoError(w, err)
				assert.Contains(w, report.String(), warning)
				_, err = w.provisioner().Ensure(w.ctx, spec)
				require.ErrorIs(w, err, proxmox.ErrRootOnly)
				assert.ErrorContains(w, err, "give the NIC a bridge")
				assert.True(w, provision.IsPermanent(err))
			})
			inWorld(t, on(proxmoxtest.Version84), func(w *world) {
				require.NoError(w, w.AddUser(proxmoxtest.User{Name: "root@pam", Password: "secret"}))
				_, err := w.provisioner(proxmox.WithPassword("root@pam", "secret")).Ensure(w.ctx, spec)
				require.NoError(w, err)
				assert.NotContains(w, w.warnings(), warning)
			})
			inWorld(t, on(proxmoxtest.Version91), func(w *world) {
				w.ensure(spec)
				assert.NotContains(w, w.warnings(), warning)
			})
		})
	}
}

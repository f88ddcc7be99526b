package compat

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/compat/program"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// process is a program.Program of any release.
type process interface {
	Ensure(context.Context) error
	Reconcile(ctx context.Context, progress string) (next string, pause time.Duration, err error)
	Plan(context.Context) ([]string, error)
	List(context.Context) ([]int, error)
	Destroy(context.Context) error
	Close()
}

// release is the program, compiled against one version of the module.
type release struct {
	name  string
	start func(program.Config) (process, error)
}

func newRelease[P process](name string, start func(program.Config) (P, error)) release {
	return release{name, func(cfg program.Config) (process, error) { return start(cfg) }}
}

func today() release { return newRelease("today", program.New) }

// setup chooses a scenario and the cluster that it runs on.
type setup struct {
	scenario string
	version  proxmoxtest.Version
}

// world is today's simulator on a fake clock.
type world struct {
	*testing.T
	*proxmoxtest.Cluster
	ctx    context.Context
	config program.Config
	before []proxmoxtest.VM
}

func (s setup) cluster() proxmoxtest.Config {
	cfg := proxmoxtest.Demo()
	cfg.Version, cfg.InMemory = s.version, true
	cfg.Timing = proxmoxtest.Timing{Task: 40 * time.Millisecond, Boot: 200 * time.Millisecond}
	cfg.Pools = []string{program.Pool}
	cfg.Volumes = []proxmoxtest.Volume{{ID: program.InstallerISO, SizeBytes: 1 << 20}}

	local := maps.Clone(cfg.VMs[0].Config)
	maps.Copy(local, map[string]string{
		"name": program.LocalTemplate, "tags": "local", "scsi0": "local-lvm:2", "ide2": "local-lvm:cloudinit",
	})
	handMade := map[string]string{"name": "legacy", "tags": "Legacy;db", "scsi0": "ceph:8", "net0": "virtio,bridge=vmbr0"}
	cfg.VMs = append(cfg.VMs,
		proxmoxtest.VM{VMID: 9001, Node: "pve1", Config: local},
		proxmoxtest.VM{VMID: program.HandMadeVMID, Node: "pve3", Config: handMade, Running: true})

	failed := proxmoxtest.Guest{Outcome: proxmoxtest.GuestRuncmdFailed}
	cfg.Guests = []proxmoxtest.GuestScript{
		{Name: program.FailsOnce, Boots: []proxmoxtest.Guest{failed, {}}},
		{Name: program.AlwaysFails, Boots: []proxmoxtest.Guest{failed}},
	}
	return cfg
}

// run runs a subtest on a new cluster.
func (s setup) run(t *testing.T, name string, test func(*world)) {
	t.Run(name, func(t *testing.T) {
		image, imagePath := proxmoxtest.QCOW2(2<<30), filepath.Join(t.TempDir(), "debian-13.qcow2")
		writeFile(t, imagePath, image)
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Hour)
			defer cancel()
			w := &world{T: t, Cluster: simtest.Start(t, s.cluster()), ctx: ctx}
			w.before = w.VMs()
			w.config = program.Config{
				Scenario: s.scenario, Description: "Café\n\nsecond paragraph", URL: w.URL(), WriteSnippet: w.writeSnippet,
				ImageURL: "https://images.example/debian-13.qcow2", ImagePath: imagePath,
				ImageChecksum: fmt.Sprintf("%x", sha256.Sum256(image)),
			}
			w.config.TokenID, w.config.TokenSecret = w.Token()
			w.ServeURL(w.config.ImageURL, image)
			test(w)
		})
	})
}

// writeSnippet writes to shared storage, which is what the scenarios use.
func (w *world) writeSnippet(ctx context.Context, _, volume string, data []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return w.AddVolume(proxmoxtest.Volume{ID: volume, Data: data})
}

// start returns a new process, which shares nothing with any other.
func (w *world) start(r release) process {
	return w.startKillable(r, new(atomic.Bool))
}

// startKillable returns a process that sends no request once dead is set.
func (w *world) startKillable(r release, dead *atomic.Bool) process {
	cfg := w.config
	cfg.HTTPClient = w.HTTPClient()
	cfg.WrapTransport = func(next http.RoundTripper) http.RoundTripper { return killable{next, dead} }
	p, err := r.start(cfg)
	require.NoError(w, err)
	w.Cleanup(p.Close)
	return p
}

type killable struct {
	next http.RoundTripper
	dead *atomic.Bool
}

func (k killable) RoundTrip(r *http.Request) (*http.Response, error) {
	if k.dead.Load() {
		return nil, context.Canceled
	}
	return k.next.RoundTrip(r)
}

// killAfterWrite runs Ensure in a process that dies once the cluster has taken its nth write.
func (w *world) killAfterWrite(r release, nth int) {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	var dead atomic.Bool
	remove := w.AddFault(proxmoxtest.Fault{Match: isWrite, Nth: nth, After: true, Hook: func(proxmoxtest.Request) {
		dead.Store(true)
		cancel()
	}})
	defer remove()
	_ = w.startKillable(r, &dead).Ensure(ctx) // the reply to its last write may still have reached it
	require.True(w, dead.Load(), "it made fewer than %d writes", nth)
}

// reconcile calls Reconcile until it ends, or up to limit times. It returns the last progress and error.
func (w *world) reconcile(r release, progress string, limit int) (last string, calls int, err error) {
	p := w.start(r)
	for calls < limit {
		var pause time.Duration
		progress, pause, err = p.Reconcile(w.ctx, progress)
		calls++
		if pause == 0 {
			break
		}
		time.Sleep(pause)
	}
	return progress, calls, err
}

// isWrite leaves out calls to the guest agent, which are POSTs even when they only ask.
func isWrite(r proxmoxtest.Request) bool {
	return r.Method != http.MethodGet && !r.Is("", "/nodes/*/qemu/*/agent/...") && !r.Is("", "/nodes/*/qemu/*/termproxy")
}

func (w *world) writes() []proxmoxtest.Request {
	return slices.DeleteFunc(w.Requests(), func(r proxmoxtest.Request) bool { return !isWrite(r) })
}

// mark returns the fields of a VM's owner mark.
func mark(vm proxmoxtest.VM) map[string]string {
	_, line, _ := strings.Cut(vm.Config["description"], "pvekit/1 ")
	fields := map[string]string{}
	for field := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(field, "=")
		fields[key] = value
	}
	return fields
}

// managed returns the VMs that are new or have a mark.
func (w *world) managed() []proxmoxtest.VM {
	return slices.DeleteFunc(w.VMs(), func(vm proxmoxtest.VM) bool {
		isOld := slices.ContainsFunc(w.before, func(old proxmoxtest.VM) bool { return old.VMID == vm.VMID })
		return isOld && len(mark(vm)) == 0
	})
}

// workload returns the one managed VM that is not a template.
func (w *world) workload() proxmoxtest.VM {
	w.Helper()
	vms := slices.DeleteFunc(w.managed(), func(vm proxmoxtest.VM) bool { return vm.Config["template"] == "1" })
	require.Len(w, vms, 1)
	return vms[0]
}

func (w *world) seedFiles() []proxmoxtest.Volume {
	return slices.DeleteFunc(w.Volumes(), func(v proxmoxtest.Volume) bool {
		return v.Content == "import" || !strings.Contains(v.ID, "/pvekit1-")
	})
}

// outcome describes what the scenario has left on the cluster, without what differs from run to run.
func (w *world) outcome() []string {
	require.NoError(w, w.Idle(w.ctx))
	drive := regexp.MustCompile(`^(scsi|ide|sata|virtio|efidisk|tpmstate|unused)\d+$`)
	lines := []string{fmt.Sprint(len(w.seedFiles()), " seed files")}
	for _, vm := range w.managed() {
		lines = append(lines, fmt.Sprintf("VM %d: running %t, pool %q, pending %v %v", vm.VMID, vm.Running, vm.Pool, vm.Pending, vm.PendingDeletes))
		if w.config.Scenario == program.Migrated { // elsewhere, placement is free to choose otherwise
			lines = append(lines, "node: "+vm.Node)
		}
		for _, key := range []string{"name", "template", "cores", "memory", "boot", "tags", "lock"} {
			lines = append(lines, key+": "+vm.Config[key])
		}
		for _, slot := range slices.Sorted(maps.Keys(vm.Config)) {
			if drive.MatchString(slot) {
				id, _, _ := strings.Cut(vm.Config[slot], ",")
				storage, _, _ := strings.Cut(id, ":")
				volume, _ := w.Volume(vm.Node, id)
				lines = append(lines, fmt.Sprintf("%s: %s, %d MiB on %s", slot, volume.Content, volume.SizeBytes>>20, storage))
			}
		}
	}
	for _, leak := range w.Leaks() {
		if leak.Content != "import" { // images stay for further VMs
			lines = append(lines, "stray: "+leak.ID)
		}
	}
	return lines
}

package proxmoxtest_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestAFaultChoosesItsRequests(t *testing.T) {
	requests := []string{"GET /version", "GET /nodes/pve1/status", "GET /nodes/pve2/status", "POST /pools", "GET /nodes"}
	for want, fault := range map[string]proxmoxtest.Fault{
		"xxxxx": {},
		"..x..": {Nth: 3},
		".xxx.": {Nth: 2, Times: 3},
		"xx...": {Times: 2},
		"...x.": {Method: "post"},
		".xx..": {Path: "/nodes/*/status"},
		".xx.x": {Path: "/nodes/..."},
		"....x": {Path: "/api2/json/nodes/"},
		".....": {Node: "pve2"},
		"x....": {Match: func(r proxmoxtest.Request) bool { return r.Path == "/version" }},
		"..x.x": {Path: "/nodes/...", Nth: 2, Times: 9},
	} {
		inRig(t, func(t *testing.T, r rig) {
			fault.Message = "boom"
			r.AddFault(fault)
			got := ""
			for i, request := range requests {
				hit := r.call(request).reason == "boom"
				assert.Equal(t, hit, r.Requests()[i].Faulted)
				got += map[bool]string{true: "x", false: "."}[hit]
			}
			assert.Equal(t, want, got)
		})
	}
}

func TestAFaultOnAReplyAppliesTheRequestOrDoesNot(t *testing.T) {
	for name, c := range map[string]struct {
		fault   proxmoxtest.Fault
		status  int
		applied bool
	}{
		"fail":            {proxmoxtest.Fault{Status: 595, Message: "Connection refused"}, 595, false},
		"apply then fail": {proxmoxtest.Fault{Status: 596, After: true}, 596, true},
		"drop request":    {proxmoxtest.Fault{DropRequest: true}, 0, false},
		"drop reply":      {proxmoxtest.Fault{DropReply: true}, 0, true},
		"delay":           {proxmoxtest.Fault{Delay: 7 * time.Second}, 200, true},
	} {
		inRig(t, func(t *testing.T, r rig) {
			r.AddFault(c.fault)
			start := time.Now()
			assert.Equal(t, c.status, r.cloneTo("100").status, name)
			assert.Equal(t, c.fault.Delay, time.Since(start).Truncate(time.Second), name)
			_, made := r.VM(100)
			assert.Equal(t, c.applied, made, name)
			logged := r.Requests()[0]
			assert.Equal(t, c.status, logged.Status, name)
			assert.Equal(t, c.applied, logged.UPID != "", name)
			assert.Equal(t, "100", logged.Params.Get("newid"))
		})
	}
}

func TestAFaultOnATaskCleansUpUnlessItKills(t *testing.T) {
	for status, c := range map[string]struct {
		fault         proxmoxtest.Fault
		exists, leaks bool
		lock          string
	}{
		"disk full":         {fault: proxmoxtest.Fault{FailTask: "disk full"}},
		"WARNINGS: 1":       {fault: proxmoxtest.Fault{WarnTask: "odd"}, exists: true},
		"unexpected status": {fault: proxmoxtest.Fault{KillTask: true}, exists: true, leaks: true, lock: "clone"},
	} {
		inRig(t, func(t *testing.T, r rig) {
			r.AddFault(c.fault)
			assert.Contains(t, r.exit(r.cloneTo("100", "full", "1")), status)
			vm, exists := r.VM(100)
			assert.Equal(t, c.exists, exists, status)
			assert.Equal(t, c.lock, vm.Config["lock"], status)
			assert.Equal(t, c.leaks, len(r.Leaks()) > 0, status)
			r.ClearFaults()
			assert.Equal(t, "OK", r.exit(r.cloneTo("101")), "the lock files were released")
		})
	}
}

func TestAHookRunsBeforeOrAfterTheRequestAndMayUseTheCluster(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		remove := r.AddFault(proxmoxtest.Fault{Hook: func(proxmoxtest.Request) {
			assert.NoError(t, r.AddVM(proxmoxtest.VM{VMID: 100, Node: "pve2"}))
		}})
		assert.Equal(t, "101", r.ok("GET /cluster/nextid").data)
		remove()
		var seen proxmoxtest.Request
		r.AddFault(proxmoxtest.Fault{After: true, Hook: func(request proxmoxtest.Request) { seen = request }})
		assert.Equal(t, r.cloneTo("101").data, seen.UPID)
	})
}

func TestTheRequestLogCanBeOff(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.AddFault(proxmoxtest.Fault{Nth: 2, Message: "boom"})
		require.Equal(t, "OK", r.cloneTo("100").reason)
		assert.Equal(t, "boom", r.cloneTo("101").reason)
		assert.Empty(t, r.Requests())
	}, func(c *proxmoxtest.Config) { c.NoRequestLog = true })
}

func TestFailHotplugLeavesTheChangePending(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		remove := r.AddFault(proxmoxtest.Fault{Path: "/nodes/*/qemu/*/config", FailHotplug: "still busy in guest?"})
		r.ok("PUT "+vm100+"/config", "name", "a", "cores", "2", "delete", "tags")
		assert.Equal(t, 400, r.call("PUT "+vm100+"/config", "scsi2", "ceph:1").status)
		assert.Contains(t, r.run("POST "+vm100+"/config", "delete", "scsi1"), "scsi1: hotplug problem - still busy in guest?")
		assert.Equal(t, map[string]string{"cores": "2", "scsi2": "ceph:vm-100-disk-2,size=1G"}, r.vm(100).Pending)
		assert.Equal(t, []string{"scsi1"}, r.vm(100).PendingDeletes)

		remove()
		r.ok("PUT "+vm100+"/config", "scsi0", "ceph:vm-100-disk-0,serial=new")
		assert.Contains(t, r.vm(100).Config["scsi0"], "serial=new", "the server does not hold a serial back")
	}, withVM(true, "scsi0", "ceph:1", "scsi1", "ceph:1", "tags", "a"))
}

func TestFailTaskLateFailsAfterTheWork(t *testing.T) {
	inRig(t, func(t *testing.T, r rig) {
		r.AddFault(proxmoxtest.Fault{Method: "POST", FailTaskLate: "cleanup failed"})
		assert.Equal(t, "cleanup failed", r.run("POST "+vm100+"/status/start"))
		assert.Equal(t, "migration problems", r.run("POST "+vm100+"/migrate", "target", "pve2", "online", "1"))
		assert.Contains(t, r.lastLog(), "ERROR: cleanup failed")
		assert.Equal(t, []any{"pve2", true}, []any{r.vm(100).Node, r.vm(100).Running})
	}, withVM(false))
}

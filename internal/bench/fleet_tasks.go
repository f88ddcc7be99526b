package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// taskTimes gives, for each VM of a fleet, the time that its tasks ran. It fails unless every VM runs, and had exactly
// the four tasks, which is what makes two clients' times comparable.
func (h history) taskTimes(vms int) ([]time.Duration, error) {
	times := make([]time.Duration, vms)
	for i := range times {
		at := slices.IndexFunc(h.VMs, func(vm proxmoxtest.VM) bool { return vm.Config["name"] == vmName(i) })
		if at < 0 || !h.VMs[at].Running {
			return nil, fmt.Errorf("%s does not run", vmName(i))
		}
		var kinds []string
		for _, task := range h.tasksOf(h.VMs[at]) {
			times[i] += task.Ended.Sub(task.Started)
			kinds = append(kinds, task.Type+" "+task.ExitStatus)
		}
		if want := []string{"qmclone OK", "resize OK", "imgcopy OK", "qmstart OK"}; !slices.Equal(kinds, want) {
			return nil, fmt.Errorf("%s had the tasks %q, not %q", vmName(i), kinds, want)
		}
	}
	return times, nil
}

// tasksOf goes through the requests, since a clone is filed under its source and an upload under nothing.
func (h history) tasksOf(vm proxmoxtest.VM) (tasks []proxmoxtest.Task) {
	vmid, config := strconv.Itoa(vm.VMID), strings.Join(slices.Collect(maps.Values(vm.Config)), " ")
	for _, r := range h.Requests {
		if r.UPID == "" {
			continue
		}
		file := r.Params.Get("filename")
		if r.Params.Get("newid") == vmid || strings.Contains(r.Path, "/qemu/"+vmid+"/") ||
			file != "" && strings.Contains(config, ":iso/"+file) {
			tasks = append(tasks, h.task(r.UPID))
		}
	}
	return tasks
}

func (h history) task(upid string) proxmoxtest.Task {
	if i := slices.IndexFunc(h.Tasks, func(t proxmoxtest.Task) bool { return t.UPID == upid }); i >= 0 {
		return h.Tasks[i]
	}
	return proxmoxtest.Task{}
}

// backToBack is how long jobs take in their order, so many at a time, with no gap between them.
func backToBack(jobs []time.Duration, concurrency int) time.Duration {
	busy := make([]time.Duration, concurrency)
	for _, job := range jobs {
		busy[slices.Index(busy, slices.Min(busy))] += job
	}
	return slices.Max(busy)
}

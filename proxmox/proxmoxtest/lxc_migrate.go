package proxmoxtest

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

func containerMigrateRoutes() []route {
	const path = containerAPI + "/migrate"
	return []route{
		{method: http.MethodGet, path: path, allow: onVM("VM.Migrate"), protected: true, only: Version91,
			handle: (*Cluster).readContainerMigrationLimits, params: params{"target": nodeParam()}},
		{method: http.MethodPost, path: path, allow: onVM("VM.Migrate"), handle: (*Cluster).requestContainerMigration, params: params{
			"target": nodeParam().required(), "target-storage": listParam(), "online": boolParam(), "restart": boolParam(),
			"timeout": intParam(), "bwlimit": bandwidthParam(),
		}},
	}
}

// readContainerMigrationLimits does not look at storages, unlike the call for a VM.
func (c *Cluster) readContainerMigrationLimits(r *request) (any, error) {
	v, err := r.unlockedVM(r.vmid())
	if err := cmp.Or(c.checkQuorum(), err); err != nil {
		return nil, err
	}
	allowed := []string{}
	for _, n := range c.nodes {
		if n != r.node {
			allowed = append(allowed, n.Name)
		}
	}
	return object{"running": flag(v.running()), "allowed-nodes": allowed, "not-allowed-nodes": object{}}, nil
}

func (c *Cluster) requestContainerMigration(r *request) (any, error) {
	m := migration{target: r.text("target"), online: r.flag("online"), restart: r.flag("restart"), timeout: 3 * time.Minute}
	if r.has("timeout") {
		m.timeout = r.stopOrder(true).timeout
	}
	if m.target == r.node.Name {
		return nil, badParam("target", "target is local node.")
	}
	v, err := r.vm(r.vmid())
	if err := cmp.Or(c.checkQuorum(), c.checkNode(m.target), err); err != nil {
		return nil, err
	}
	if v.running() && !m.online && !m.restart {
		return nil, failf("can't migrate running container without --online or --restart")
	}
	if m.storages, err = r.storageMap("target-storage", m.target); err != nil {
		return nil, err
	}
	return r.forkMigration(m), nil
}

// migrateContainer shuts a running container down, and afterwards starts it on whichever node then has it.
func (w *worker) migrateContainer(vmid int, m migration) error {
	var wasRunning bool
	v, err := w.setLock(vmid, "migrate", func(v *vm) error {
		if err := w.checkContainerMigration(v, m); err != nil {
			return err
		}
		wasRunning = v.running()
		return w.haltContainer(v, stopOrder{graceful: true, timeout: m.timeout})
	})
	if err != nil {
		return err
	}
	w.stampf("starting migration of CT %d to node '%s' (%s)", vmid, m.target, w.c.node(m.target).ip)
	if err = w.transferContainer(v, m); err != nil {
		w.logAbort(err)
		w.removeLock(v, "migrate")
	}
	if !wasRunning {
		return err
	}
	host := *w
	host.node = w.c.node(v.node)
	w.stampf("start container on node '%s'", v.node)
	if failure := host.launchContainer(v); failure != nil {
		w.stampf("ERROR: %v", failure)
		return cmp.Or[error](err, liveFailure{failure})
	}
	return err
}

func (w *worker) checkContainerMigration(v *vm, m migration) error {
	if v.running() && m.online {
		return failf("lxc live migration is currently not implemented")
	}
	if v.running() && !m.restart {
		return failf("running container can only be migrated in restart mode")
	}
	err := addEach(v.file.References(), func(ref qmconf.Reference) error {
		switch {
		case ref.Pending || ref.Snapshot != "" || (!ref.IsVolume() && ref.On("shared")):
			return nil
		case !ref.IsVolume():
			return failf("cannot migrate local %s mount point '%s'", ref.MountType(), ref.Key)
		}
		from, err := w.c.storageOfVolume(ref.File())
		if err != nil {
			return err
		}
		to, err := w.c.storageOn(m.target, m.storageFor(from))
		if err == nil && !to.holds("rootdir") {
			return failf("%s: content type 'rootdir' is not available on storage '%s'", ref.File(), to.Name)
		}
		return err
	})
	if err != nil {
		return err
	}
	return w.checkReachable(m.target)
}

// transferContainer leaves the copies on the target when it fails, as the server does.
func (w *worker) transferContainer(v *vm, m migration) error {
	local := slices.DeleteFunc(w.c.localVolumes(v), func(ref qmconf.Reference) bool {
		_, _, notMadeYet := ref.Allocation()
		return notMadeYet || !ref.IsVolume()
	})
	blocked := false
	for _, ref := range local {
		w.stampf("found local volume '%s' (in current VM config)", ref.File())
		if obstacle := w.containerObstacle(v, ref); obstacle != "" {
			w.stampf("can't migrate local volume '%s': %s", ref.File(), obstacle)
			blocked = true
		}
	}
	if blocked {
		return failf("can't migrate CT - check log")
	}
	f := v.file.With("lock", "")
	originals, copies, err := w.sendVolumes(v, m, local, f)
	if err == nil {
		err = cmp.Or(w.work(1), w.checkReachable(m.target))
	}
	if err == nil {
		err = w.c.save(v, f)
	}
	if err != nil {
		for _, stale := range copies {
			w.stampf("ERROR: found stale volume copy '%s' on node '%s'", stale.id(), m.target)
		}
		return err
	}
	v.node = m.target
	discard(originals)
	return nil
}

// containerObstacle returns why a local volume cannot move, or nothing.
func (w *worker) containerObstacle(v *vm, ref qmconf.Reference) string {
	volume, err := w.c.describeVolume(v.node, ref.File())
	switch {
	case err != nil:
		return err.Error()
	case volume.vmid != v.id:
		return fmt.Sprintf("owned by other guest (owner = %d)", volume.vmid)
	case v.file.InSnapshot(ref.File()) && volume.storage.Type != StorageZFS:
		return "non-migratable snapshot exists"
	case volume.name != volume.key().name:
		return fmt.Sprintf("clone of '%s'", path.Base(strings.TrimSuffix(volume.name, volume.key().name)))
	}
	return ""
}

package proxmoxtest

import (
	"time"
)

// lockWait is how long the server waits for a lock unless a call says otherwise.
const lockWait = 10 * time.Second

// lockKey names a lock. The node is empty for one that spans the cluster.
type lockKey struct{ node, name string }

type fileLock struct {
	holders  int
	shared   bool
	released chan struct{}
}

// lockVM takes the lock file of a VM's config on the worker's node. It is not re-entrant. Defer the release.
func (w *worker) lockVM(vmid int, wait time.Duration) (release func(), err error) {
	return w.lockFile(w.node.Name, w.kind.lockFile(vmid), false, wait)
}

// lockVMShared is the lock that the clones of a stopped VM share.
func (w *worker) lockVMShared(vmid int, wait time.Duration) (release func(), err error) {
	return w.lockFile(w.node.Name, w.kind.lockFile(vmid), true, wait)
}

func (w *worker) lockFile(node, path string, shared bool, wait time.Duration) (release func(), err error) {
	key := lockKey{node, path}
	if release = w.c.tryLock(key, shared); release != nil {
		return release, nil
	}
	w.logf("trying to acquire lock...")
	if release, err = w.awaitLock(key, shared, wait); err != nil {
		return nil, failf("can't lock file '%s' - %v", path, err)
	}
	if release == nil {
		return nil, failf("can't lock file '%s' - got timeout", path)
	}
	w.logf(" OK")
	return release, nil
}

// lockCluster takes a lock in the cluster's file system, such as "storage-ceph" or "file-user_cfg".
func (w *worker) lockCluster(id string) (release func(), err error) {
	if !w.c.quorate() {
		return nil, failf("cfs-lock '%s' error: no quorum!", id)
	}
	if release, err = w.awaitLock(lockKey{name: id}, false, lockWait); err == nil && release == nil {
		err = failf("cfs-lock '%s' error: got lock request timeout", id)
	}
	return release, err
}

// awaitLock returns neither a release nor an error when the time is up.
func (w *worker) awaitLock(key lockKey, shared bool, wait time.Duration) (release func(), err error) {
	deadline := time.Now().Add(wait)
	for {
		if release := w.c.tryLock(key, shared); release != nil {
			return release, nil
		}
		if free, err := w.await(w.c.locks[key].released, time.Until(deadline)); !free {
			return nil, err
		}
	}
}

// tryLock returns nil when the lock is held. The release may be called more than once.
func (c *Cluster) tryLock(key lockKey, shared bool) (release func()) {
	l := c.locks[key]
	if l == nil {
		l = &fileLock{shared: shared, released: make(chan struct{})}
		c.locks[key] = l
	} else if !shared || !l.shared {
		return nil
	}
	l.holders++
	held := true
	return func() {
		if !held {
			return
		}
		held = false
		if l.holders--; l.holders == 0 {
			delete(c.locks, key)
			close(l.released)
		}
	}
}

package proxmoxtest

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

func uploadRoutes() []route {
	return []route{{
		method: "POST", path: storagePath + "/upload", allow: needs("/storage/{storage}", "Datastore.AllocateTemplate"),
		local: true, params: fileParams(), handle: (*Cluster).upload,
	}}
}

// fileImport is the task that copies an upload from the receiving node's spool to its storage.
type fileImport struct {
	*request
	volume    *volume
	target    *node
	temporary string
}

func (c *Cluster) upload(r *request) (any, error) {
	nodeName := r.text("node")
	if nodeName == "localhost" {
		nodeName = r.via.Name
	}
	s, err := c.activeStorage(nodeName, r.text("storage"))
	switch {
	case err != nil:
		return nil, err
	case !s.fileBased():
		return nil, failf("can't upload to storage type '%s'", s.Type)
	case r.upload == nil:
		return nil, failf("missing temporary file name")
	}
	job := &fileImport{request: r}
	job.temporary = fmt.Sprintf("/var/tmp/pveupload-%016x%016x", c.random.Uint64(), c.random.Uint64())
	if job.volume, err = r.incomingVolume(nodeName, s); err != nil {
		return nil, err
	}
	if !s.holds(job.volume.content) {
		return nil, failf("storage '%s' does not support '%s' content", s.Name, job.volume.content)
	}
	if job.target, err = r.resolveNode(nodeName); err != nil {
		return nil, err
	}
	if err := job.prepareTarget(); err != nil {
		return nil, err
	}
	return job.start(), nil
}

func (job *fileImport) relayed() bool { return job.target != job.via }

func (job *fileImport) sshOptions() string {
	return fmt.Sprintf("-o 'BatchMode=yes' -o 'HostKeyAlias=%s' "+
		"-o 'UserKnownHostsFile=/etc/pve/nodes/%[1]s/ssh_known_hosts' -o 'GlobalKnownHostsFile=none'", job.target.Name)
}

// prepareTarget stands for the two SSH calls that precede the answer to an upload for another node.
func (job *fileImport) prepareTarget() error {
	switch name := job.volume.storage.Name; {
	case !job.relayed():
		return nil
	case job.target.down:
		return cmp.Or(job.sleep(job.c.timing.Refusal), failf("can't activate storage '%s' on node '%s': command "+
			"'/usr/bin/ssh %s %s -- /usr/sbin/pvesm status --storage %[1]s' failed: exit code 255\n",
			name, job.target.Name, job.sshOptions(), job.target.ip))
	}
	return job.sleep(job.c.timing.Relay)
}

func (job *fileImport) start() string {
	run := job.run
	select {
	case <-job.abandoned: // the spooled file went with the connection
		run = job.missFile
	default:
	}
	upid := job.fork("imgcopy", "", run)
	if first := job.forks[0]; job.upload.twice {
		job.fork("imgcopy", "", func(w *worker) error {
			if _, err := w.await(first.done, time.Hour); err != nil {
				return err
			}
			return job.loseRace(w)
		})
	}
	return upid
}

func (job *fileImport) missFile(w *worker) error {
	w.logf("starting file import from: %s", job.temporary)
	return failf("failed to stat '%s'", job.temporary)
}

// loseRace is the second task of one upload, in its worst case: it fails in the copy, and cleans up the winner's file.
func (job *fileImport) loseRace(w *worker) error {
	job.volume.remove()
	w.logf("starting file import from: %s", job.temporary)
	job.logCopy(w)
	if job.relayed() {
		return failf(`import failed: /usr/bin/scp: stat local "%s": No such file or directory`, job.temporary)
	}
	return failf("import failed: cp: cannot stat '%s': No such file or directory", job.temporary)
}

func (job *fileImport) run(w *worker) error {
	v, file := job.volume, job.upload
	w.logf("starting file import from: %s", job.temporary)
	if err := file.verify(w, job.text("checksum")); err != nil {
		return err
	}
	if err := file.fill(w, v, job.temporary); err != nil {
		return err
	}
	job.logCopy(w)
	if err := w.work(1); err != nil {
		v.remove() // a failed copy takes an older file of that name with it
		return err
	}
	if job.target.down {
		return failf("import failed: scp: Connection closed")
	}
	if !v.storeFile() {
		return failf("import failed: cp: error writing '%s': No space left on device", v.path())
	}
	w.logf("finished file import successfully")
	return nil
}

func (job *fileImport) logCopy(w *worker) {
	v := job.volume
	command := fmt.Sprintf("cp -- %s %s", job.temporary, v.path())
	if job.relayed() {
		command = fmt.Sprintf("/usr/bin/scp %s -p -- %s [%s]:%s",
			strings.ReplaceAll(job.sshOptions(), "'", ""), job.temporary, job.target.ip, v.path())
	}
	w.logf("target node: %s\ntarget file: %s\nfile size is: %d\ncommand: %s", job.text("node"), v.path(), v.size, command)
}

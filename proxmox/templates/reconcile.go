package templates

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox/provision"
)

const (
	// checksumMaxAge spares the vendor a request for each step.
	checksumMaxAge = time.Minute
	// jobTimeout ends a transfer that no caller's context can end.
	jobTimeout = 6 * time.Hour
	errorPause = 30 * time.Second
)

// job is a transfer that outlasts the call that began it. err may be read once done is closed.
type job struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu       sync.Mutex
	transfer Transfer
}

// Reconcile takes one step of [Manager.Ensure], for controllers. Call it again after Status.RetryAfter, with
// Status.Progress, until the phase is done or the error is permanent. Only then is the template returned.
//
// It waits for no task and no transfer. The image is fetched and uploaded in a goroutine, which goes on after the call's
// context has ended, so make the next call on the same manager. To learn the version, it reads a ChecksumFile within the
// call, or once a Path that has no checksum.
func (m *Manager) Reconcile(ctx context.Context, spec Spec, progress provision.Progress) (Template, provision.Status, error) {
	t, status, err := m.reconcile(ctx, spec, progress)
	if err != nil && status.Phase == "" {
		status = provision.Status{Phase: provision.PhaseLocating, Reason: provision.Reason(err), Message: err.Error(), Progress: progress}
		if !provision.IsPermanent(err) {
			status.RetryAfter = errorPause
		}
	}
	return t, status, err
}

func (m *Manager) reconcile(ctx context.Context, spec Spec, progress provision.Progress) (Template, provision.Status, error) {
	waiting := func(message string) (Template, provision.Status, error) {
		return Template{}, provision.Status{
			Phase: provision.PhaseDisks, Reason: "Waiting", Message: message, RetryAfter: pollInterval, Progress: progress,
		}, nil
	}
	v, err := m.resolve(ctx, spec, checksumMaxAge)
	if err != nil {
		return Template{}, provision.Status{}, err
	}
	transfer, running, err := m.pollJob(v)
	if err != nil {
		return Template{}, provision.Status{}, err
	}
	if running {
		return waiting(fmt.Sprintf("waiting for %s (%s)", v.Image, transfer))
	}
	l, err := m.readLayout(ctx, v)
	if err != nil {
		return Template{}, provision.Status{}, err
	}
	if l.needsUpload() {
		if err := m.dryRun(ctx, l); err != nil {
			return Template{}, provision.Status{}, err
		}
		m.startJob(ctx, l)
		return waiting(fmt.Sprintf("waiting for %s", v.Image))
	}

	t := l.template()
	t.Skipped = l.skipped
	for _, c := range l.copies { // a progress is ignored by every copy but its own
		status, err := m.p.ReconcileTemplate(ctx, l.specOf(c, ""), progress)
		if err != nil || status.Phase != provision.PhaseDone {
			return Template{}, status, err
		}
		t.Copies = append(t.Copies, status.VM)
	}
	listed, err := m.isListed(ctx, t)
	if err != nil {
		return Template{}, provision.Status{}, err
	}
	if !listed || !l.isBuilt() {
		return waiting("waiting for the cluster to list the copies")
	}
	return t, provision.Status{Phase: provision.PhaseDone, Reason: "Done", Message: "is a template"}, nil
}

// pollJob returns the error of a job that has ended once, and forgets the job.
func (m *Manager) pollJob(v version) (t Transfer, running bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	j, ok := m.jobs[v.String()]
	if !ok {
		return Transfer{}, false, nil
	}
	select {
	case <-j.done:
		delete(m.jobs, v.String())
		return Transfer{}, false, j.err
	default:
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.transfer, true, nil
}

func (m *Manager) startJob(ctx context.Context, l *layout) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.jobs[l.String()] != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), jobTimeout)
	j := &job{cancel: cancel, done: make(chan struct{}), transfer: Transfer{Step: StepRead}}
	m.jobs[l.String()] = j
	callers := l.Image
	l.Image.Progress = func(t Transfer) {
		j.mu.Lock()
		j.transfer = t
		j.mu.Unlock()
		callers.report(t.Step, t.Done, t.Total)
	}
	go func() {
		defer close(j.done)
		defer cancel()
		j.err = m.stage(ctx, l)
	}()
}

// Close ends the transfers that [Manager.Reconcile] has begun, and waits for their goroutines. A later call begins them
// anew. A manager that never reconciles needs no Close.
func (m *Manager) Close() {
	m.mu.Lock()
	jobs := m.jobs
	m.jobs = map[string]*job{}
	m.mu.Unlock()
	for _, j := range jobs {
		j.cancel()
		<-j.done
	}
}

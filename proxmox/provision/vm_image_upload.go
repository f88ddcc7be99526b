package provision

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
)

// backgroundUploadTimeout ends an upload that no caller's context can end.
const backgroundUploadTimeout = 6 * time.Hour

// backgroundUpload is an upload that outlasts the call that began it. err may be read once done is closed.
type backgroundUpload struct {
	done chan struct{}
	err  error
}

// silentReporter is for work that has outlived its run.
type silentReporter struct{}

func (silentReporter) enter(Phase)                          {}
func (silentReporter) say(context.Context, Phase, string)   {}
func (silentReporter) warn(context.Context, string, ...any) {}

// uploadInBackground is upload for a call that must not block. The call after a failed upload gets its error.
func (i Image) uploadInBackground(ctx context.Context, e env, s *observed) (disks.VolumeID, *wait, error) {
	key := s.cluster.storageKey(s.Ref.Node, s.image.Storage()) + " " + s.image.Name()
	waiting := waitFor(PhaseDisks, "the upload of %s to %s", i, s.image.Storage())
	if earlier, ok := e.p.uploads.Load(key); ok {
		u, _ := earlier.(*backgroundUpload)
		select {
		case <-u.done:
			e.p.uploads.CompareAndDelete(key, u)
		default:
			return "", waiting, nil
		}
		if u.err != nil {
			return "", nil, u.err
		}
	}
	if found, w, err := i.findUploaded(ctx, e, s); found != "" || w != nil || err != nil {
		return found, w, err
	}
	u := &backgroundUpload{done: make(chan struct{})}
	if _, begun := e.p.uploads.LoadOrStore(key, u); begun {
		return "", waiting, nil
	}
	e.reporter = silentReporter{}
	place := &observed{vmRecord: newVMRecord(s.Ref, "", new(proxmox.VMConfig)), cluster: s.cluster, image: s.image}
	go func() {
		defer close(u.done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backgroundUploadTimeout)
		defer cancel()
		_, _, u.err = i.upload(ctx, e, place)
	}()
	return "", waiting, nil
}

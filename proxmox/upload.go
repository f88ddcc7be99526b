package proxmox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/taskwait"
	"github.com/pvekit/pvekit/internal/transport"
	"github.com/pvekit/pvekit/internal/wire"
)

// Upload describes a file to put on a storage.
type Upload struct {
	Node    string  // that needs the file
	Storage string  // that takes the file
	Content Content // ContentISO, ContentImport or ContentContainerTemplate

	// Name is normalised as Proxmox does it: directories are dropped, and any character but letters, digits, "-",
	// "_" and "." becomes "_". A file of that name is overwritten.
	Name string
	Body io.ReaderAt // such as an *os.File or a *bytes.Reader; read again for each attempt, and not after the return
	Size int64       // in bytes

	// Checksum is verified by the node. Without one, Body is read once more to compute a SHA-256.
	Checksum Checksum
	// Progress, if set, is called at the start of each attempt and as bytes are sent. Calls never overlap, but may
	// come from another goroutine. It must be quick: the server drops an upload that stalls for five seconds.
	Progress func(UploadProgress)
}

// Format prints an upload without its body, which may hold user-data.
func (u Upload) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "upload of %s (%d bytes) to %s on %s", u.Name, u.Size, u.Storage, u.Node)
}

// UploadProgress is the state of an upload.
type UploadProgress struct {
	Route       UploadRoute // that this attempt takes
	Attempt     int         // from 1; Sent starts again with each
	Sent, Total int64       // in bytes
}

const (
	uploadAttempts  = 5
	listingAttempts = 5
	listedTTL       = time.Minute
)

// Upload streams a file to a storage, by the route that is safe for it (see [UploadRoute]), and blocks until the
// task has succeeded and the node lists the volume. It returns the volume's real ID.
//
// A wrong content type, extension or storage is refused before any of the file is sent. An attempt that is cut off is
// made again, up to five times in all. It needs Datastore.AllocateTemplate on the storage, and Datastore.Audit or
// Datastore.AllocateSpace to list it.
//
// It takes the upload, the task's polls and a listing. What it learns about storages and nodes is remembered briefly.
func (s *StorageService) Upload(ctx context.Context, u Upload) (disks.VolumeID, error) {
	up := &uploader{s: s, Upload: u}
	if err := up.run(ctx); err != nil {
		return "", fmt.Errorf("upload %.300s to %s on %s: %w", u.Name, u.Storage, u.Node, err)
	}
	return up.volume(), nil
}

// uploader is one call of Upload.
type uploader struct {
	Upload
	s      *StorageService
	params form
	shared bool
}

func (u *uploader) volume() disks.VolumeID { return fileVolume(u.Storage, u.Content, u.Name) }

func (u *uploader) run(ctx context.Context) error {
	if err := u.prepare(ctx); err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		route, err := u.route(ctx)
		if err != nil {
			return err
		}
		u.s.c.log.InfoContext(ctx, "proxmox upload",
			"volume", u.volume(), "node", u.Node, "route", route.kind, "attempt", attempt, "bytes", u.Size)
		if err = u.attempt(ctx, route, attempt); err == nil {
			return u.confirm(ctx)
		}
		if rerouted := u.learn(ctx, route, err); ctx.Err() != nil || !rerouted && !worthResending(err) {
			return err
		}
		if cause := u.hiddenRefusal(ctx, err); cause != nil {
			return cause
		}
		if attempt == uploadAttempts {
			return fmt.Errorf("%d attempts failed%s: %w", attempt, route.advice(), err)
		}
		u.s.c.log.InfoContext(ctx, "proxmox upload will be sent again", "volume", u.volume(), "error", err)
		u.s.c.hooks.retry(ctx, RetryInfo{Method: http.MethodPost, Route: "/nodes/{node}/storage/{storage}/upload", Err: err})
		if cut := sleep(ctx, transport.Backoff(attempt)); cut != nil {
			return fmt.Errorf("%w, after: %w", cut, err)
		}
	}
}

// prepare makes every check that needs no byte of the file to be sent.
func (u *uploader) prepare(ctx context.Context) (err error) {
	if u.Name, err = storedName(u.Content, u.Name); err != nil {
		return err
	}
	u.params = form{}.set("content", string(u.Content))
	if err = errors.Join(asInvalid(nodePath(u.Node, u.Storage).Err), u.Checksum.addTo(u.params), u.checkBody()); err != nil {
		return err
	}
	status, err := u.s.usable(ctx, storageKey{u.Node, u.Storage}, u.Content)
	if err != nil {
		return err
	}
	u.shared = status.Shared
	if strings.HasSuffix(strings.ToLower(u.Name), ".tar") {
		if v, err := u.s.c.cachedVersion(ctx); err == nil && !v.AtLeast(9, 0) {
			return invalidf("Proxmox VE %s takes a container template only compressed", v)
		}
	}
	if u.params["checksum"] != nil {
		return nil
	}
	sum, err := u.sha256(ctx)
	return errors.Join(err, sum.addTo(u.params))
}

// attempt sends the file once and awaits the task.
func (u *uploader) attempt(ctx context.Context, route uploadRoute, attempt int) error {
	if route.kind == RouteRelay {
		// The turn lasts until the task has ended, since its scp slows the next upload's ssh.
		select {
		case u.s.relay <- struct{}{}:
			defer func() { <-u.s.relay }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	req := transport.Request{
		Method: http.MethodPost, Params: url.Values(u.params), Host: route.host, NoRetry: true,
		Stream: u.stream(UploadProgress{Route: route.kind, Attempt: attempt, Total: u.Size}),
	}
	upid, _, err := fetch[UPID](ctx, u.s.c, nodePath(route.node, "storage", u.Storage, "upload"), req)
	if err != nil {
		return u.explain(err)
	}
	if route.endpoint != nil && upid.Node() != "" && upid.Node() != route.node {
		u.s.noteBalancer(route)
	}
	if upid == "" {
		return localError(ErrUnsupported, "the server named no task, so nothing proves that the file arrived")
	}
	err = u.awaitTask(ctx, upid)
	if _, ok := errors.AsType[*WaitError](err); ok {
		return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err)
	}
	return err
}

// awaitTask waits for as long as the task's node says that it runs.
func (u *uploader) awaitTask(ctx context.Context, upid UPID) error {
	result, err := taskwait.Until(ctx, u.s.c.Tasks, upid, func(r TaskResult) bool { return r.Done })
	if _, ok := errors.AsType[*WaitError](err); !ok && result.UPID != "" && !result.Done { // the last poll has failed
		return &WaitError{UPID: upid, Err: err}
	}
	return err
}

// explain adds what a refusal without words most likely means.
func (u *uploader) explain(err error) error {
	e, ok := errors.AsType[*Error](err)
	if ok && e.advice == "" && e.Fields == nil && (e.Status == http.StatusBadRequest || e.Status == http.StatusForbidden) {
		e.advice = fmt.Sprintf("a likely cause is that %s is missing on /storage/%s", uploadPrivilege, u.Storage)
	}
	return err
}

// worthResending relies on an upload overwriting: whatever became of the last attempt, another does no harm.
func worthResending(err error) bool {
	if _, ok := errors.AsType[*WaitError](err); ok {
		return false // its task may still be writing the file
	}
	task, ok := errors.AsType[*TaskError](err)
	lostSpool := ok && strings.Contains(task.ExitStatus, "pveupload-") &&
		(strings.Contains(task.ExitStatus, "failed to stat") || strings.Contains(task.ExitStatus, "No such file"))
	return lostSpool || Retryable(err) || errors.Is(err, ErrOutcomeUnknown)
}

const uploadPrivilege = "Datastore.AllocateTemplate"

// hiddenRefusal looks for the reason behind a dropped connection. The server refuses an upload on its headers and
// hangs up, so a client that is still sending may never see the 401 or 403.
func (u *uploader) hiddenRefusal(ctx context.Context, err error) error {
	if e, ok := errors.AsType[*Error](err); !ok || e.Method == "" || e.Status != 0 || e.NotRun {
		return nil
	}
	at := "/storage/" + u.Storage
	held, err := u.s.c.Access.Permissions(ctx, at)
	if errors.Is(err, ErrUnauthorized) {
		return err
	}
	if len(held[at]) == 0 || held.Has(at, uploadPrivilege) {
		return nil
	}
	e := localError(ErrPermission, "the server hung up, and %s is missing on %s", uploadPrivilege, at)
	e.ACLPath, e.Privileges = at, []string{uploadPrivilege}
	return e
}

// confirm waits briefly for the node to list the volume, since a network file system may show it late.
func (u *uploader) confirm(ctx context.Context) error {
	key := storageKey{u.Node, u.Storage}
	if transport.AttachesNext(ctx) && u.s.listed.has(key) {
		return nil
	}
	path := nodePath(u.Node, "storage", u.Storage, "content")
	req := transport.Request{Method: http.MethodGet, Params: url.Values{"content": {string(u.Content)}}}
	for n := 1; ; n++ {
		search := volumeSearch{id: flexString(u.volume())}
		_, err := u.s.c.send(ctx, path, req, &search)
		if search.found && err == nil {
			if n == 1 { // a storage that shows files late is listed every time
				u.s.listed.put(key, struct{}{}, listedTTL)
			}
			return nil
		}
		if err == nil && n == listingAttempts {
			return notFoundf(ObjectVolume, "the task succeeded, but the node does not list %s; "+
				"if the storage is marked as shared, check that it is mounted on every node", u.volume())
		}
		if err == nil {
			err = sleep(ctx, transport.Backoff(n-1))
		}
		if err != nil {
			return fmt.Errorf("the task succeeded, but the volume could not be confirmed: %w", err)
		}
	}
}

// volumeSearch looks through a listing without keeping it: each VM adds a seed, and each seed's upload reads them all.
type volumeSearch struct {
	id    flexString
	found bool
}

func (s *volumeSearch) UnmarshalJSON(data []byte) error {
	return wire.EachRow(data, func(key, value []byte) error {
		if string(key) != "volid" || s.found {
			return nil
		}
		if bytes.IndexByte(value, '\\') < 0 {
			s.found = string(wire.Scalar(value)) == string(s.id)
			return nil
		}
		var id flexString
		err := id.UnmarshalJSON(value)
		s.found = id == s.id
		return err
	}, func() {})
}

package provision_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

func TestTroubleThatPassesIsRiddenOutWhateverItsWords(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]proxmoxtest.Fault{
		"every request": {Message: "something new"},
		"a write":       {Path: startPath, Message: "something new"},
		"a task":        {Path: startPath, FailTask: "something new"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				w.AddFault(proxmoxtest.Fault{Path: uploadPath, Nth: 1, After: true, Hook: func(proxmoxtest.Request) {
					time.AfterFunc(100*time.Second, w.AddFault(fault))
				}})
				w.ensure(web(rollingBack))
				assert.Equal(w, 1, w.count(http.MethodPost, clonePath))
			})
		})
	}
}

func TestAClusterThatCannotBeReadIsNeverAPermanentFailure(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: uploadPath, Nth: 1, After: true, Hook: func(proxmoxtest.Request) {
			w.AddFault(proxmoxtest.Fault{Message: "something new"})
		}})
		began := time.Now()
		_, err := provision.New(w.client(), owner, provision.WithRetryTimeout(10*time.Minute)).Ensure(w.ctx, web(rollingBack))
		assert.ErrorContains(w, err, "something new")
		assert.False(w, provision.IsPermanent(err))
		assert.InDelta(w, 10, time.Since(began).Minutes(), 1)
	})
}

func TestACallbackSaysWhichKindItsErrorIs(t *testing.T) {
	t.Parallel()
	cause := errors.New("vault")
	for name, c := range map[string]struct {
		err       error
		permanent bool
	}{"plain": {cause, false}, "transient": {provision.Transient(cause), false}, "permanent": {provision.Permanent(cause), true}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, demo(), func(w *world) {
				client, err := proxmox.NewClient(w.URL(), proxmox.WithHTTPClient(w.HTTPClient()),
					proxmox.WithTokenSource(func(context.Context) (string, string, error) { return "", "", c.err }))
				require.NoError(w, err)
				_, tokenErr := provision.New(client, owner).Ensure(w.ctx, web())
				_, loadErr := w.provisioner().Ensure(w.ctx, web(func(s *provision.Spec) {
					s.CloudInit = &provision.CloudInit{LoadUserData: func(context.Context) ([]byte, error) { return nil, c.err }}
				}))
				for _, err := range []error{tokenErr, loadErr} {
					assert.ErrorIs(w, err, cause)
					assert.Equal(w, c.permanent, provision.IsPermanent(err), err)
				}
			})
		})
	}
}

func TestEnsureReturnsWhenANodeDiesInItsTask(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(slowClones), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: startPath, After: true, Hook: func(proxmoxtest.Request) { _ = w.SetNodeDown("pve2", true) }})
		began := time.Now()
		_, err := w.provisioner().Ensure(w.ctx, web(on("pve2")))
		assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		assert.False(w, provision.IsPermanent(err))
		assert.Less(w, time.Since(began), 5*time.Minute)
	})
}

func TestAWaitForAnothersTaskEnds(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		ref := w.ensure(web()).Ref
		w.SetTiming(proxmoxtest.Timing{Task: 100 * time.Hour})
		_, err := w.client().Snapshots.Create(w.ctx, ref, "slow", proxmox.SnapshotOptions{})
		require.NoError(w, err)
		err = w.provisioner().Destroy(w.ctx, web())
		assert.ErrorContains(w, err, "gave up after 1h")
		assert.False(w, provision.IsPermanent(err))
	})
}

func TestAGuestThatIsFrozenForABackupIsNoFailure(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(withBackups), func(w *world) {
		spec := web(recreating(0), func(s *provision.Spec) { s.Ready.Address = guest.IPv4 })
		ref := w.ensure(spec).Ref
		time.Sleep(time.Hour)
		w.SetTiming(proxmoxtest.Timing{Task: time.Minute})
		w.post("/nodes/"+ref.Node+"/vzdump", url.Values{"vmid": {strconv.Itoa(ref.ID)}, "storage": {"vault"}})
		time.Sleep(5 * time.Second)
		assert.True(w, w.ensure(spec).Ready)
	})
}

func TestAnImagesURLShowsInNoPrint(t *testing.T) {
	t.Parallel()
	spec := web(func(s *provision.Spec) {
		s.Source = provision.Image{URL: "https://ci:hunter2@images.example/a.qcow2?sig=hunter2"}
	})
	var out bytes.Buffer
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "specs", provision.LogSpecs([]provision.Spec{spec}), "source", spec.Source)
	fmt.Fprintf(&out, "%v %+[1]v %#[1]v", spec)
	assert.Contains(t, out.String(), "specs of web-1")
	assert.NotContains(t, out.String(), "hunter2")
}

func TestEnsureReturnsWhenANodeDiesInAnUpload(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		w.AddFault(proxmoxtest.Fault{Path: uploadPath, After: true, Hook: func(proxmoxtest.Request) {
			time.AfterFunc(time.Millisecond, func() { assert.NoError(w, w.SetNodeDown("pve2", true)) })
		}})
		began := time.Now()
		_, err := w.provisioner().Ensure(w.ctx, web(on("pve2")))
		assert.ErrorIs(w, err, proxmox.ErrNodeUnreachable)
		assert.Less(w, time.Since(began), 5*time.Minute)
	})
}

package provision_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// wordVM does not match VMID, or a privilege such as VM.Audit.
const wordVM = `\bVMs?\b([^.]|\.\s|\.?$)`

func TestMessagesDoNotCallAContainerAVM(t *testing.T) {
	t.Parallel()
	type spec = provision.ContainerSpec
	inWorld(t, containerDemo(), func(w *world) {
		c := w.containers()
		ref := w.ensureContainer(app()).Ref
		ensure := func(edit containerEdit) error { _, err := c.Ensure(w.ctx, app(edit)); return err }
		check := func(err, class error, says string) {
			w.Helper()
			require.ErrorIs(w, err, class)
			assert.ErrorContains(w, err, says)
			assert.NotRegexp(w, wordVM, err.Error())
		}
		with := func(key, value string, test func()) {
			was := w.only().Config[key]
			require.NoError(w, w.SetVMConfig(ref.ID, key, value))
			test()
			require.NoError(w, w.SetVMConfig(ref.ID, key, was))
		}

		err := ensure(func(s *spec) { s.SearchDomains = []string{"example.com"} })
		check(err, provision.ErrNeedsRestart, fmt.Sprintf("app-1 (container %d on %s)", ref.ID, ref.Node))
		_, ok := errors.AsType[*provision.ChangeError](err)
		assert.True(w, ok)
		check(ensure(func(s *spec) { s.Generation = "2" }), provision.ErrNeedsReplacement, "needs a new container")
		err = ensure(func(s *spec) { s.Generation, s.Replacement.Allow = "2", true })
		check(err, provision.ErrHoldsData, "would lose mp0")
		assert.NotContains(w, err.Error(), "named volume", "a container can have none")
		check(ensure(func(s *spec) { s.Name, s.MustExist = "app-2", true }), proxmox.ErrVMGone, "container not found")
		check(ensure(func(s *spec) { s.Name, s.Source = "app-2", provision.Template{Name: "debian-13"} }), proxmox.ErrVMNotFound, "no template")
		check(ensure(func(s *spec) { s.HA = &proxmox.HAResource{VMID: 100} }), proxmox.ErrInvalid, "follow the container")
		check(ensure(func(s *spec) {
			s.Ready = provision.Readiness{Conditions: guest.Conditions{Address: guest.IPv6}, Timeout: time.Minute}
		}), guest.ErrTimeout, "not ready after 1m0s")

		_, err = c.Move(w.ctx, app(), otherNode(ref.Node), provision.MoveOptions{})
		check(err, provision.ErrCannotMove, "AllowRestart")
		_, err = c.TakeOver(w.ctx, "app-2", provision.Adoption{VMID: ref.ID, Name: "app-1", State: provision.AdoptedReady})
		check(err, provision.ErrNotOurs, "the container is someone else's")
		with("protection", "1", func() { check(c.Destroy(w.ctx, app()), proxmox.ErrProtected, "container is protected") })
		with("lock", "snapshot", func() { check(c.Destroy(w.ctx, app()), provision.ErrLeftoverLock, "pct unlock") })
		with("description", "new notes", func() {
			check(c.Destroy(w.ctx, app()), provision.ErrUnmarked, "another container")
			_, err := c.List(w.ctx)
			check(err, provision.ErrUnmarked, "a container of that name")
		})

		report, err := c.Preflight(w.ctx, app(func(s *spec) { s.Name, s.HA, s.Mounts[0].Storage = "app-2", &proxmox.HAResource{}, "local-lvm" }))
		require.NoError(w, err)
		assert.Contains(w, report.String(), "HA cannot start the container")
		require.NoError(w, ensure(func(s *spec) {
			s.Generation, s.Replacement = "2", provision.Replacement{Allow: true, DestroyDisks: []disks.Slot{"mp0"}}
		}))
		require.NoError(w, c.Destroy(w.ctx, app()))
		var log strings.Builder
		for _, e := range w.events {
			fmt.Fprintln(&log, e)
		}
		assert.Contains(w, log.String(), "destroy container")
		assert.NotRegexp(w, wordVM, log.String()+report.String())
	})
}

func TestARefusedChangeOfATemplateDoesNotAdviseAReplacement(t *testing.T) {
	t.Parallel()
	inWorld(t, demo(), func(w *world) {
		spec := provision.Spec{Name: "base", Source: provision.Template{Name: "debian-13"}}
		_, err := w.provisioner().EnsureTemplate(w.ctx, spec)
		require.NoError(w, err)
		spec.Generation = "2"
		_, err = w.provisioner().EnsureTemplate(w.ctx, spec)
		require.ErrorIs(w, err, provision.ErrNeedsReplacement)
		assert.ErrorContains(w, err, "): destroy it first, or put the spec back")
	})
}

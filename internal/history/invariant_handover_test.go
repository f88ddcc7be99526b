package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// handover is how a subject's provider uses the provisioner. It never changes.
type handover struct {
	createOnly, customized bool
	displayName            string
}

func newHandover(d dice) handover {
	return handover{createOnly: d.percent(15), customized: d.percent(15), displayName: pick(d, "", "", "", "", "shown")}
}

func (h handover) addTo(spec *provision.Spec) {
	spec.CreateOnly, spec.DisplayName = h.createOnly, h.displayName
	if h.createOnly {
		spec.Replacement.Allow = false
	}
	if h.customized && (spec.CloudInit == nil || spec.CloudInit.OnChange != provision.SeedRedeliver) {
		spec.Customize = func(_ context.Context, vm provision.VM) (provision.Customization, error) {
			return provision.Customization{Extra: map[string]string{"smbios1": fmt.Sprint("serial=", vm.Ref.ID)}}, nil
		}
	}
}

// adoptionOf expects the VM to be as it is now. It may be another by the time of the call.
func adoptionOf(m *machine) provision.Adoption {
	a := provision.Adoption{VMID: m.VMID, Name: m.Config["name"], State: provision.AdoptedBooting}
	if _, rest, ok := strings.Cut(m.Config["smbios1"], "uuid="); ok {
		a.UUID, _, _ = strings.Cut(rest, ",")
	}
	return a
}

// handedOverStays lets a create-only spec change only the mark and the seed of a VM whose first start it has noted.
func handedOverStays(j judge, ch change) {
	for _, e := range ch.edits {
		if ch.call == nil || ch.call.kind != ensureCall || e.now.gone || !e.was.returned {
			continue
		}
		notes := e.was.Config["description"]
		started := strings.Contains(notes, " built=1") && !strings.Contains(notes, " unstarted=1") && !strings.Contains(notes, " restarting=1")
		if a := ch.call.about(e.was.id); a == nil || !a.handover.createOnly || !started {
			continue
		}
		keys := slices.DeleteFunc(changedKeys(e.was.Config, e.now.Config), func(key string) bool {
			_, pending := e.was.Pending[key]
			ejected := strings.HasPrefix(e.now.Config[key], "none,") || key == "cicustom" || key == "boot"
			return key == "description" || ejected || pending || slices.Contains(e.was.PendingDeletes, key)
		})
		j.require(len(keys) == 0, "%v changes %v of VM %d, which it has handed over", ch.call, keys, e.now.VMID)
	}
}

func (t turn) startHandedOver(a *ask) bool {
	stopped := t.named(a.err, func(m *machine) bool { return m.id == a.identity && !m.Running })
	if !errors.Is(a.err, proxmox.ErrNotRunning) || !a.handover.createOnly || len(stopped) == 0 {
		return false
	}
	if t.start(stopped[0]) && t.settleUntilRunning(stopped[0]) {
		return true
	}
	return t.remove(stopped[0])
}

func (t turn) settleUntilRunning(m *machine) bool {
	t.settle()
	return m.Running
}

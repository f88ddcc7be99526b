package provision

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// containerDriver is the driver of one call on a container. It finds, makes and cleans up in its own way. Power, HA,
// restarts, placement and removal are the VM driver's, which sends the requests of the record's kind.
type containerDriver struct {
	*vmDriver
	containerKind
}

// dataDisks has bind mounts and devices too. A successor cannot get them, and would write to its root instead.
func (d containerDriver) dataDisks(m *vmRecord) (slots []string) {
	owned := m.ownedVolumes()
	for mount := range m.mounts().All() {
		volume, isVolume := mount.Volume()
		if (!isVolume || slices.Contains(owned, volume)) && mount.Slot() != disks.RootFS {
			slots = append(slots, string(mount.Slot()))
		}
	}
	return slots
}

// cleanUp has nothing to remove. Seeds under the container's name are those of a VM.
func (d containerDriver) cleanUp(context.Context, env, *listing, seedHint) (action, error) {
	d.mark = stored.Mark{}
	d.p.placer.release(d.spec.key())
	return action{}, nil
}

// describeContainer puts a container's own config in the place of the keys that it shares with a VM.
func (m *vmRecord) describeContainer(vm *VM) {
	config := m.container.config
	vm.Container, vm.Config, vm.ContainerConfig = true, nil, config.Clone()
	vm.Cores, vm.Address = config.Cores, netip.Addr{}
	if addresses := staticAddresses(config); len(addresses) > 0 {
		vm.Address = addresses[0]
	}
}

// lookAtContainer is lookOnce for a container, which has no agent to wait for and no console to read.
func lookAtContainer(ctx context.Context, e env, s *observed, want guest.Conditions, timeout time.Duration) (guest.Report, error) {
	report, err := guest.CheckContainer(ctx, e.client, s.containerRef(), want)
	if err != nil || report.Ready || timeout == 0 || report.Uptime < timeout {
		return report, err
	}
	text := fmt.Sprintf("%s: not ready after %v, still waiting for %s", s.Label(), timeout.Round(time.Second), report.Waiting)
	return report, &reworded{text, &guest.TimeoutError{VM: s.Ref, After: timeout, Waiting: report.Waiting}}
}

package guest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/pvekit/pvekit/proxmox"
)

// CheckContainer is [Check] for an LXC container. It takes the conditions Address, Port and Probe, which need no agent
// there. The others are a [proxmox.ErrInvalid], since the API cannot look inside a container.
func CheckContainer(ctx context.Context, client *proxmox.Client, ref proxmox.ContainerRef, want Conditions) (Report, error) {
	report := Report{VM: proxmox.VMRef(ref), Waiting: "the container to run"}
	if err := want.Validate(); err != nil {
		return report, fmt.Errorf("%v: %w", ref, err)
	}
	rest := want
	rest.Address, rest.Port, rest.PortAddress = "", 0, netip.Addr{}
	if rest.needsAgent() {
		return report, fmt.Errorf("%v: %w: only an Address, a Port and a Probe can be asked of a container", ref, proxmox.ErrInvalid)
	}
	status, err := client.Containers.Status(ctx, ref)
	if err != nil || status.State != proxmox.VMRunning {
		return report, err
	}
	report.Addresses, err = containerAddresses(ctx, client, ref)
	if errors.Is(err, proxmox.ErrNotRunning) {
		return report, nil
	}
	report.Running, report.Uptime = true, status.Uptime
	if err != nil {
		return report, err
	}
	if report.Waiting = want.Address.missing(report.Addresses); report.Waiting != "" {
		return report, nil
	}
	return want.checkFromOutside(ctx, report)
}

func containerAddresses(ctx context.Context, client *proxmox.Client, ref proxmox.ContainerRef) ([]Address, error) {
	config, err := client.Containers.Config(ctx, ref)
	if err != nil {
		return nil, err
	}
	interfaces, err := client.Containers.Interfaces(ctx, ref)
	nics := map[int]proxmox.NIC{}
	for i, nic := range config.NICs {
		nics[i] = proxmox.NIC{MAC: nic.MAC}
	}
	return addressesOf(&proxmox.VMConfig{NICs: nics}, interfaces), err
}

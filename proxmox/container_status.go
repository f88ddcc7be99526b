package proxmox

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"time"
)

// ContainerStatus is a container's state as its node sees it now.
type ContainerStatus struct {
	Ref       ContainerRef // the container that was asked about
	Hostname  string       // "CT100" for a container without one
	State     PowerState   // [VMRunning] or [VMStopped]
	Lock      string       // why it is locked, such as "create"; empty if it is not
	Template  bool         // it can be cloned, and not started
	Tags      []string     // as in its config
	HAManaged bool         // the container is an HA resource
	HAState   string       // where the HA manager has got to, as in [VMStatus]

	Uptime          time.Duration // since it was started, in whole seconds
	CPUs            int           // that it may use, rounded down
	CPULoad         float64       // from 0 to 1, over all of them
	MemoryBytes     int64         // its limit
	UsedMemoryBytes int64         // the part in use
}

func containerStatus(v VMStatus) ContainerStatus {
	return ContainerStatus{
		Ref: ContainerRef(v.Ref), Hostname: v.Name, State: v.State, Lock: v.Lock, Template: v.Template, Tags: v.Tags,
		HAManaged: v.HAManaged, HAState: v.HAState, Uptime: v.Uptime, CPUs: v.CPUs, CPULoad: v.CPULoad,
		MemoryBytes: v.MemoryBytes, UsedMemoryBytes: v.UsedMemoryBytes,
	}
}

// Status asks the container's node for its state. Unlike [ClusterService.Resources], it is never stale.
func (s *ContainerService) Status(ctx context.Context, ref ContainerRef) (ContainerStatus, error) {
	status, err := s.guests.Status(ctx, VMRef(ref))
	return containerStatus(status), err
}

// List asks a node for its containers and their templates, in the order of their IDs. The fields for HA are not set.
func (s *ContainerService) List(ctx context.Context, node string) ([]ContainerStatus, error) {
	statuses, err := s.guests.List(ctx, node)
	return convert(statuses, containerStatus), err
}

// Start starts a container. If it runs already, the error is [ErrRunning].
//
// Under HA the task only files the request, as it does for Stop and Shutdown. [ContainerService.WaitState] awaits the
// result.
func (s *ContainerService) Start(ctx context.Context, ref ContainerRef) (UPID, error) {
	return s.guests.Start(ctx, VMRef(ref))
}

// Stop kills a container's processes, which may cost it data. Unlike a VM, a stopped one gives [ErrNotRunning].
func (s *ContainerService) Stop(ctx context.Context, ref ContainerRef, opts StopOptions) (UPID, error) {
	return s.guests.Stop(ctx, VMRef(ref), opts)
}

// Shutdown asks the container's init process to halt. A stopped container gives [ErrNotRunning].
func (s *ContainerService) Shutdown(ctx context.Context, ref ContainerRef, opts ShutdownOptions) (UPID, error) {
	return s.guests.Shutdown(ctx, VMRef(ref), opts)
}

// Reboot shuts the container down and starts it again, which applies pending changes.
func (s *ContainerService) Reboot(ctx context.Context, ref ContainerRef, opts RebootOptions) (UPID, error) {
	return s.guests.Reboot(ctx, VMRef(ref), opts)
}

// WaitState polls until the container is [VMRunning] or [VMStopped]. It ends as [VMService.WaitState] does.
func (s *ContainerService) WaitState(ctx context.Context, ref ContainerRef, state PowerState) (ContainerStatus, error) {
	if state != VMStopped && state != VMRunning {
		return ContainerStatus{}, invalidf("%q is not a power state of a container: use VMRunning or VMStopped", state)
	}
	status, err := s.guests.WaitState(ctx, VMRef(ref), state)
	return containerStatus(status), err
}

// WaitNode polls until the container is on a node and unlocked. It ends as [VMService.WaitNode] does.
func (s *ContainerService) WaitNode(ctx context.Context, ref ContainerRef, node string) (ContainerStatus, error) {
	status, err := s.guests.WaitNode(ctx, VMRef(ref), node)
	return containerStatus(status), err
}

// containerInterfaceRow also has the members of older versions, which give one address of each family.
type containerInterfaceRow struct {
	interfaceRow
	HWAddr, Inet, Inet6 flexString
}

func (r containerInterfaceRow) guestInterface() GuestInterface {
	r.MAC = cmp.Or(r.MAC, r.HWAddr)
	result := r.interfaceRow.guestInterface()
	if len(r.Addresses) > 0 {
		return result
	}
	for _, text := range []flexString{r.Inet, r.Inet6} {
		if prefix, err := netip.ParsePrefix(string(text)); err == nil {
			result.Addresses = append(result.Addresses, prefix)
		}
	}
	return result
}

// Interfaces returns the network interfaces inside a container, with their addresses. It needs no agent, and only
// VM.Audit. If no container with the ID runs on that node, the error is [ErrNotRunning].
func (s *ContainerService) Interfaces(ctx context.Context, ref ContainerRef) ([]GuestInterface, error) {
	rows, err := callOptional[[]containerInterfaceRow](ctx, s.c, http.MethodGet, ref.path("interfaces"), nil)
	if err == nil && rows == nil {
		return nil, localError(ErrNotRunning, "%s is not running, so it has no interfaces", ref)
	}
	return convert(rows, containerInterfaceRow.guestInterface), err
}

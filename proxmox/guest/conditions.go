package guest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/pvekit/pvekit/proxmox"
)

// Conditions says what ready means. All that are set must hold. The zero value asks only that the VM runs.
// All need the QEMU guest agent, except Probe, and Port beside a PortAddress.
type Conditions struct {
	// Agent asks that the guest agent answers. That proves little: it also answers when cloud-init has failed.
	Agent bool
	// Address asks that a NIC of the VM's config has an address of this family, other than a link-local one.
	// An address on a bridge, bond or VLAN in the guest counts. The interfaces of containers neither count nor delay.
	Address Family
	// CloudInit asks that cloud-init has finished. Warnings do not stand in the way; see [Report.CloudInit].
	CloudInit bool
	// Files are absolute paths that must exist in the guest, such as [ClusterAPIMarker].
	Files []string
	// FilesFromCloudInit says that cloud-init's commands write the Files, so that one which is missing when cloud-init
	// has finished is a failure, not something to wait for. That catches what cloud-init hides: only the last runcmd
	// entry decides its status. It implies CloudInit. Files under /run do not survive a reboot.
	FilesFromCloudInit bool
	// Hostname asks that the guest has this host name, up to the first dot and in any letter case. That shows that a
	// system without cloud-init has read its seed. Windows may cut it to 15 characters.
	Hostname string
	// Port asks that the guest accepts a TCP connection from this process, as Talos does on 50000. Nothing is sent.
	Port uint16
	// PortAddress is where to connect. Without it, any of the addresses that the agent reports will do.
	PortAddress netip.Addr
	// Probe is the caller's own test, run once all else holds. It returns false for "not yet". An error ends the wait.
	Probe func(ctx context.Context, report Report) (bool, error) `json:"-"`
}

// ClusterAPIMarker is the file that Cluster API's bootstrap data writes when it has succeeded.
const ClusterAPIMarker = "/run/cluster-api/bootstrap-success.complete"

// IsZero reports whether c asks for nothing beyond a running VM.
func (c Conditions) IsZero() bool { return !c.needsAgent() && c.Probe == nil && c.Port == 0 }

// An absolute Unix or Windows path that Proxmox can hand to the agent.
var guestPath = regexp.MustCompile(`^(?:/|[A-Za-z]:[\\/])[ -~]*[!-~]$`)

// Validate reports conditions that no guest could meet. Its errors match [proxmox.ErrInvalid].
func (c Conditions) Validate() error {
	var errs []error
	invalid := func(format string, args ...any) {
		errs = append(errs, fmt.Errorf("%w: %s", proxmox.ErrInvalid, fmt.Sprintf(format, args...)))
	}
	if !slices.Contains([]Family{"", IPv4, IPv6, AnyFamily, DualStack}, c.Address) {
		invalid("address family %q is none of %q, %q, %q and %q", c.Address, IPv4, IPv6, AnyFamily, DualStack)
	}
	for _, path := range c.Files {
		if !guestPath.MatchString(path) || path[len(path)-1] == '/' {
			invalid("file %q must be a file's absolute path, in ASCII and without blanks around it", path)
		}
	}
	if c.FilesFromCloudInit && len(c.Files) == 0 {
		invalid("FilesFromCloudInit is set, but Files is empty")
	}
	if c.PortAddress.IsValid() && (c.Port == 0 || c.PortAddress.IsUnspecified()) {
		invalid("PortAddress must be the guest's own address, and needs a Port")
	}
	return errors.Join(errs...)
}

func (c Conditions) needsAgent() bool {
	return c.Agent || c.Address != "" || c.readsFiles() || c.Hostname != "" || c.asksForAddresses()
}

func (c Conditions) asksForAddresses() bool { return c.Port != 0 && !c.PortAddress.IsValid() }

func (c Conditions) readsFiles() bool { return c.needsCloudInit() || len(c.Files) > 0 }

func (c Conditions) needsCloudInit() bool { return c.CloudInit || c.FilesFromCloudInit }

// Family is the kind of address to wait for. The zero value waits for none.
type Family string

// The families.
const (
	IPv4      Family = "ipv4"
	IPv6      Family = "ipv6"
	AnyFamily Family = "any"        // IPv4 or IPv6
	DualStack Family = "dual-stack" // IPv4 and IPv6
)

// missing names the address that is still lacking, or returns "".
func (f Family) missing(addresses []Address) string {
	has := func(is func(netip.Addr) bool) bool {
		return slices.ContainsFunc(addresses, func(a Address) bool { return is(a.IP) })
	}
	switch {
	case f == AnyFamily && len(addresses) == 0:
		return "an address"
	case (f == IPv4 || f == DualStack) && !has(netip.Addr.Is4):
		return "an IPv4 address"
	case (f == IPv6 || f == DualStack) && !has(netip.Addr.Is6):
		return "an IPv6 address"
	}
	return ""
}

package proxmox

import (
	"fmt"
	"log/slog"
	"net/url"

	"github.com/pvekit/pvekit/internal/transport"
)

// Client talks to one Proxmox VE cluster. It is safe for concurrent use, and is meant to be shared: its limits, its
// task polls and what it has learnt about the nodes all belong to one Client.
type Client struct {
	Access     *AccessService    // the caller's permissions
	Agent      *AgentService     // the QEMU guest agent
	Cluster    *ClusterService   // membership and the resource list
	Containers *ContainerService // LXC containers and their templates
	Firewall   *FirewallService  // the firewalls of VMs
	HA         *HAService        // high availability
	Nodes      *NodeService      // the hosts and their networks
	Pools      *PoolService      // resource pools
	Snapshots  *SnapshotService  // the snapshots of VMs
	Storage    *StorageService   // storages, volumes and uploads
	Tasks      *TaskService      // tasks and their logs
	VMs        *VMService        // QEMU VMs and templates

	transport *transport.Client
	log       *slog.Logger
	hooks     hookSets
	nodeURLs  map[string]*url.URL
	version   memo[struct{}, Version]
}

// NewClient returns a client for an endpoint, or for several separated by commas. It makes no network call.
//
// An endpoint is a host name or address, with or without a scheme, a port, a trailing slash or /api2/json. A bare
// host gets port 8006; a URL without a port means 443, as in a browser.
func NewClient(endpoint string, opts ...Option) (*Client, error) {
	s := defaultSettings(endpoint)
	if err := s.apply(opts); err != nil {
		return nil, err
	}
	return s.newClient()
}

func (s *settings) newClient() (*Client, error) {
	t, err := transport.New(s.Config)
	if err != nil {
		return nil, invalidf("proxmox: %w", err)
	}
	c := &Client{transport: t, log: s.Logger, hooks: s.hooks, nodeURLs: s.nodeURLs}
	c.Access = &AccessService{c: c}
	c.Agent = &AgentService{c: c}
	c.Cluster = &ClusterService{c: c}
	c.Containers = newContainerService(c)
	c.Firewall = &FirewallService{c: c}
	c.HA = &HAService{c: c}
	c.Nodes = &NodeService{c: c}
	c.Pools = &PoolService{c: c}
	c.Snapshots = &SnapshotService{c: c}
	c.Storage = newStorageService(c)
	c.Tasks = &TaskService{c: c}
	c.VMs = &VMService{c: c}
	return c, nil
}

// String names the endpoint in use.
func (c *Client) String() string {
	if c == nil || c.transport == nil {
		return "proxmox.Client()"
	}
	return fmt.Sprintf("proxmox.Client(%s)", c.transport.Endpoint())
}

// CloseIdleConnections closes the connections that carry no request, which otherwise close after three seconds.
// The client holds nothing else, and stays usable.
func (c *Client) CloseIdleConnections() { c.transport.CloseIdleConnections() }

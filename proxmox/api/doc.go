// Package api holds what the packages below it share. Together they have one typed method for every operation of
// Proxmox VE 8.4 and 9.1, generated from its API schemas:
//
//	access         users, groups, roles, API tokens, grants, realms, second factors
//	acme           ACME accounts, plugins and certificates
//	backup         backup jobs, and backups that run now
//	ceph           daemons, pools, file systems, flags
//	cluster        members, resources, settings, log, actions on many guests
//	firewall       rules, aliases, IP sets and security groups, at every level
//	ha             resources, groups, rules, status
//	lxc            containers
//	mapping        PCI devices, USB devices, directories
//	metrics        metric servers, export
//	nodes          status, network, disks, hardware, packages, services, certificates, tasks
//	notifications  endpoints, matchers
//	pools          resource pools
//	qemu           VMs and their guest agent
//	replication    jobs and their state
//	sdn            zones, vnets, subnets, controllers, fabrics, IPAM, DNS
//	storage        definitions, volumes, scans
//
// Each has a Client that sends through a [proxmox.Client], and so has its credentials, trust, failover, retry rules
// and errors:
//
//	users, err := access.New(client).ListUsers(ctx, access.ListUsersOptions{})
//
// A method is one request, and does what Proxmox does. It does not look before it writes, and does not wait for a
// task. Where package proxmox has a safer method, the comment says so.
//
// # Requests
//
// The variable parts of the path are parameters. One that would address something else, such as "", ".." or "a/b",
// is refused with [proxmox.ErrInvalid]. All else is in an options struct, in which a zero field is not sent. Where
// false, 0 or "" has a meaning, the field is a pointer: write new(false). An empty slice that is not nil sends an
// empty list. A family such as net0, net1 and so on is a map by number.
//
// A field that limits an action to some guests or services is a pointer too. Nil means all of them, and an empty
// value is refused.
//
// An enum is a string type with constants. It takes any other value too, in both directions.
//
// # Replies
//
// A missing field is zero. Where Proxmox's default is something else, the field is a pointer, and nil means that the
// default holds. Members without a field are kept in [Extra]. A task is a [proxmox.UPID], which
// [proxmox.TaskService.Wait] waits for. Where the shape is unknown, the result is a json.RawMessage.
//
// Passwords, keys and tokens have the type [Secret], in requests and in replies.
package api

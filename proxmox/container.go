package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/transport"
)

// ContainerService manages LXC containers. A method that returns a [UPID] has only started the work: see
// [TaskService.Wait]. Errors have the classes that those about VMs have, such as [ErrVMNotFound] and [ErrRunning].
//
// A container joins a pool as a VM does, with [PoolService.AddVM].
type ContainerService struct {
	// Firewall manages the firewalls of containers. Pass it VMRef(ref).
	Firewall *FirewallService
	// HA manages containers under HA. Each VMID that it takes or returns is a container's. It keeps the VMs in a rule.
	HA *HAService

	c      *Client
	guests *VMService // for the calls that are the same as for a VM
}

func newContainerService(c *Client) *ContainerService {
	return &ContainerService{
		Firewall: &FirewallService{c: c, kind: kindContainer}, HA: &HAService{c: c, kind: kindContainer},
		c: c, guests: &VMService{c: c, kind: kindContainer},
	}
}

// ContainerSource is what a new container is made from, and what only its creation can set.
type ContainerSource struct {
	// Template is an archive such as "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst".
	Template disks.VolumeID
	// Mounts are the volumes to make. They must have [disks.RootFS], with its Storage and Size.
	Mounts []disks.MountWant
	// Password is root's, of at least five characters. Unset, root has what the template gives it.
	Password Password
	// SSHAuthorizedKeys are public keys for root, as in authorized_keys. An entry may be a whole file of them.
	SSHAuthorizedKeys []string
}

// CreateContainerOptions are the optional arguments of [ContainerService.Create].
type CreateContainerOptions struct {
	// Pool is an existing pool for the container to join once it is complete. A caller whose privileges come only from
	// the pool cannot read the container until then, and cannot give it tags here.
	Pool string
}

const minContainerPassword = 5 // characters

// Create makes a stopped container with the values that are set in cfg, which must not have been read from another
// container. It is unprivileged on every version of Proxmox, unless cfg says otherwise. If the ID is taken, the error
// is [ErrExists].
//
// Until the archive is unpacked, the config has only the lock "create". A task that fails leaves nothing behind.
func (s *ContainerService) Create(
	ctx context.Context, ref ContainerRef, source ContainerSource, cfg *ContainerConfig, opts CreateContainerOptions,
) (UPID, error) {
	if cfg == nil {
		cfg = &ContainerConfig{}
	}
	f, err := cfg.createForm()
	if err = cmp.Or(checkVMID(ref.ID), err); err == nil {
		err = source.addTo(f)
	}
	if err != nil {
		return "", fmt.Errorf("cannot create %s: %w", ref, err)
	}
	f.number("vmid", ref.ID).text("pool", opts.Pool)
	upid, _, err := fetch[UPID](ctx, s.c, nodePath(ref.Node, "lxc"), containerRequest(http.MethodPost, f))
	return upid, err
}

// containerRequest keeps the keys and the environment out of errors, as the transport does with every password.
func containerRequest(method string, f form) transport.Request {
	return transport.Request{Method: method, Params: url.Values(f), Secret: []string{"ssh-public-keys", environmentKey}}
}

func (s ContainerSource) addTo(f form) error {
	template, err := disks.ParseVolumeID(string(s.Template))
	if err != nil {
		return invalidf("the template must be a volume ID such as local:vztmpl/debian.tar.zst, unlike %.200q", s.Template)
	}
	mounts, err := disks.NewMounts(s.Mounts)
	if err != nil {
		return asInvalid(err)
	}
	if s.Password != "" && utf8.RuneCountInString(s.Password.Reveal()) < minContainerPassword {
		return invalidf("the password must have at least %d characters", minContainerPassword)
	}
	if strings.ContainsAny(s.Password.Reveal(), "\r\n") {
		return invalidf("the password holds a line break")
	}
	// After a lone CR, sshd would take the next key for part of the comment.
	keys := encodeSSHKeys([]string{strings.ReplaceAll(strings.Join(s.SSHAuthorizedKeys, "\n"), "\r", "\n")})
	if keys == "" && len(s.SSHAuthorizedKeys) > 0 {
		return invalidf("SSHAuthorizedKeys holds no key, and none can be added later: give the text of a .pub file")
	}
	if keys != "" {
		if err := checkSSHKeys(keys); err != nil {
			return invalidf("SSHAuthorizedKeys %w", err)
		}
	}
	for slot, value := range mounts.Config() {
		f.set(slot, value)
	}
	f.set("ostemplate", string(template)).text("password", s.Password.Reveal()).
		text("ssh-public-keys", strings.Join(slices.DeleteFunc(decodeSSHKeys(keys), isComment), "\n"))
	return nil
}

// CloneContainerOptions are the optional arguments of [ContainerService.Clone].
type CloneContainerOptions struct {
	Hostname    string // unset keeps that of the source
	Description string // replaces that of the source
	Node        string // where the new container goes; another node than the source's needs shared storage
	Pool        string // an existing pool for the new container to join
	// Linked shares the volumes of a template instead of copying them. A storage that cannot, such as a directory, gives
	// [ErrUnsupported]; see [ContainerService.CanLink].
	Linked         bool
	Storage        string // for the copies; unset keeps each volume's storage
	Snapshot       string // of the source, to clone instead of its present state; a running container needs one
	BandwidthKiBps int    // unset leaves the limit to the cluster's settings
}

// Clone copies a container or template to a new VMID. The copy gets new MACs. It keeps the source's static addresses,
// and also its SSH host keys, root password and authorised keys. A container with a bind mount cannot be cloned.
//
// The source has the lock "disk" until the task ends. Another clone of it meanwhile fails with [ErrLocked], and is
// [Retryable]. If the ID is taken, the error is [ErrExists].
func (s *ContainerService) Clone(ctx context.Context, source ContainerRef, vmid int, opts CloneContainerOptions) (UPID, error) {
	opts.Hostname = strings.TrimSpace(opts.Hostname)
	err := cmp.Or(checkVMID(vmid), checkContainerSetting("hostname", opts.Hostname),
		checkContainerSetting("description", opts.Description))
	if err != nil {
		return "", fmt.Errorf("cannot clone %s: %w", source, err)
	}
	if opts.Linked && opts.Storage != "" {
		return "", invalidf("cannot clone %s: a linked clone stays on its template's storage", source)
	}
	f := form{}.number("newid", vmid).text("hostname", opts.Hostname).text("description", opts.Description).
		text("pool", opts.Pool).set("full", flagText(!opts.Linked)).text("storage", opts.Storage).
		text("snapname", opts.Snapshot).number("bwlimit", opts.BandwidthKiBps)
	if opts.Node != source.Node {
		f.text("target", opts.Node)
	}
	return s.c.startTask(ctx, http.MethodPost, source.path("clone"), f)
}

// CanLink reports whether the storages of a template's volumes allow a linked clone.
func (s *ContainerService) CanLink(ctx context.Context, template ContainerRef) (bool, error) {
	reply, err := get[struct{ HasFeature flexBool }](ctx, s.c, template.path("feature"), form{}.set("feature", "clone"))
	return bool(reply.HasFeature), err
}

// MakeTemplate turns a stopped container without snapshots into a template, for good. Its volumes get new IDs.
//
// Proxmox does not name the task, so a second request finds it. Await it: until it ends the config is unchanged and has
// no lock, and the task overwrites what is written meanwhile.
func (s *ContainerService) MakeTemplate(ctx context.Context, ref ContainerRef) (UPID, error) {
	if err := s.c.write(ctx, http.MethodPost, ref.path("template"), nil); err != nil {
		return "", err
	}
	tasks, err := s.c.Tasks.List(ctx, ref.Node, TaskListOptions{VMID: ref.ID, Type: "vztemplate"})
	if len(tasks) == 0 {
		e := localError(ErrOutcomeUnknown, "%s is being made a template, but the task was not found", ref)
		e.cause = err
		e.markUnknown()
		return "", e
	}
	running := slices.IndexFunc(tasks, func(task Task) bool { return !task.Done })
	return tasks[max(running, 0)].UPID, nil
}

// Destroy removes a stopped container with every volume that it owns, unused ones included. The sources of bind mounts
// and the volumes of other guests stay. Like [VMService.Destroy], it is never resent after a wait.
func (s *ContainerService) Destroy(ctx context.Context, ref ContainerRef, opts DestroyOptions) (UPID, error) {
	return s.guests.Destroy(ctx, VMRef(ref), opts)
}

// MigrateContainerOptions are the optional arguments of [ContainerService.Migrate].
type MigrateContainerOptions struct {
	// Restart shuts a running container down, and starts it on the other node. Without it a running container gives
	// [ErrRunning], since none can move while it runs. Under HA it is restarted anyway.
	Restart        bool
	Timeout        time.Duration     // how long it gets to shut down; Proxmox's default is three minutes
	Storage        string            // where local volumes go on the target; unset keeps their storage's name
	StorageMap     map[string]string // the same, by source storage; it goes before Storage
	BandwidthKiBps int               // unset leaves the limit to the cluster's settings
}

// Migrate moves a container to another node, after which ref is stale and local volumes may have new IDs. Under HA the
// task only files the request. [ContainerService.WaitNode] awaits the move in either case.
func (s *ContainerService) Migrate(ctx context.Context, ref ContainerRef, node string, opts MigrateContainerOptions) (UPID, error) {
	storages, err := targetStorages(opts.Storage, opts.StorageMap)
	if err = cmp.Or(asInvalid(nodePath(node).Err), err); err != nil {
		return "", fmt.Errorf("cannot migrate %s: %w", ref, err)
	}
	f := form{}.set("target", node).flag("restart", opts.Restart).number("timeout", wholeSeconds(opts.Timeout)).
		list("target-storage", storages).number("bwlimit", opts.BandwidthKiBps)
	return s.c.startTask(ctx, http.MethodPost, ref.path("migrate"), f)
}

// Locate says which node a container is on, as [VMService.Locate] does for a VM. A VM with the ID gives [ErrVMGone].
func (s *ContainerService) Locate(ctx context.Context, vmid int) (ContainerRef, error) {
	ref, err := s.guests.Locate(ctx, vmid)
	return ContainerRef(ref), err
}

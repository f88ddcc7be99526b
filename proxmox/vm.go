package proxmox

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/disks"
)

// VMService manages virtual machines. A method that returns a [UPID] has only started the work: see [TaskService.Wait].
type VMService struct {
	c    *Client
	kind guestKind // a container only inside [ContainerService], for the calls that both kinds share
}

// CreateOptions are the optional arguments of [VMService.Create].
type CreateOptions struct {
	// Pool is an existing pool for the VM to join.
	Pool string
	// ImportStorage is a file-based storage for VM images, on which to unpack an OVA that a disk is imported from.
	// Unset, that is the OVA's own storage.
	ImportStorage string
	// LiveImport has the VM fill its imported disks itself, which copies a raw image without leaving out its zeros.
	// The VM is started, has the lock "import" until the task ends, and then still runs. If the task fails the lock
	// stays, and only root can clear it.
	LiveImport bool
}

// Create makes a stopped VM with the values that are set in cfg, which must not have been read from another VM.
// A disk is asked for as in cfg.Set("scsi0", "local-lvm:20"). If the ID is taken, the call or its task fails with
// [ErrExists].
//
// From qemu-server 9.2, a caller whose privileges come only from the pool cannot give tags here: Proxmox checks them
// before the VM joins it. Set them with [VMService.Update] afterwards.
func (s *VMService) Create(ctx context.Context, ref VMRef, cfg *VMConfig, opts CreateOptions) (UPID, error) {
	if err := checkVMID(ref.ID); err != nil {
		return "", err
	}
	if cfg == nil {
		cfg = &VMConfig{}
	}
	if len(cfg.read) > 0 {
		return "", invalidf("cannot create %s from another VM's config, whose disks and MACs it would share: use Clone", ref)
	}
	f, _, err := cfg.changeForm()
	if err != nil {
		return "", fmt.Errorf("cannot create %s: %w", ref, err)
	}
	f.number("vmid", ref.ID).text("pool", opts.Pool).text("import-working-storage", opts.ImportStorage).
		flag("live-restore", opts.LiveImport)
	return s.c.startTask(ctx, http.MethodPost, nodePath(ref.Node, "qemu"), f)
}

// CloneOptions are the optional arguments of [VMService.Clone].
type CloneOptions struct {
	Name        string // a DNS name; unset, Proxmox makes one from the source's
	Description string // replaces that of the source
	Node        string // where the new VM goes; another node than the source's needs shared storage
	Pool        string // an existing pool for the new VM to join
	// Full copies the disks. If it is unset, a template gets a linked clone unless Storage or Format is given.
	Full           *bool
	Storage        string       // for a full clone; unset keeps each disk's storage
	Format         disks.Format // for a full clone
	Snapshot       string       // of the source, to clone instead of its present state
	BandwidthKiBps int          // unset leaves the limit to the cluster's settings
}

// Clone copies a VM or template to a new VMID; see [ClusterService.NextID]. The copy gets new MACs and a new SMBIOS
// UUID. Until the task ends it is a locked placeholder on the source's node. If the ID is taken, the call or its task
// fails with [ErrExists].
func (s *VMService) Clone(ctx context.Context, source VMRef, vmid int, opts CloneOptions) (UPID, error) {
	opts.Name = strings.TrimSpace(opts.Name)
	err := cmp.Or(checkVMID(vmid), checkSetting("name", opts.Name), checkSetting("description", opts.Description))
	if err != nil {
		return "", fmt.Errorf("cannot clone %s: %w", source, err)
	}
	if opts.Storage != "" || opts.Format != "" {
		if opts.Full != nil && !*opts.Full {
			return "", invalidf("cannot clone %s: a linked clone stays on its template's storage, in its format", source)
		}
		opts.Full = new(true)
	}
	f := form{}.number("newid", vmid).text("name", opts.Name).text("description", opts.Description).
		text("pool", opts.Pool).optFlag("full", opts.Full).text("storage", opts.Storage).text("format", string(opts.Format)).
		text("snapname", opts.Snapshot).number("bwlimit", opts.BandwidthKiBps)
	if opts.Node != source.Node {
		f.text("target", opts.Node)
	}
	return s.c.startTask(ctx, http.MethodPost, source.path("clone"), f)
}

// MakeTemplate turns a stopped VM without snapshots into a template, for good. Its volumes get new IDs. The flag is
// set first and stays if the task fails; [VMService.MakeTemplateDisk] then converts the disks that are left.
func (s *VMService) MakeTemplate(ctx context.Context, ref VMRef) (UPID, error) {
	return s.c.startOptionalTask(ctx, http.MethodPost, ref.path("template"), nil)
}

// MakeTemplateDisk turns one disk of a template into a base volume, which linked clones need. It does nothing to a
// disk that is one already, or whose storage has none. A VM that is no template yet becomes one, for good.
func (s *VMService) MakeTemplateDisk(ctx context.Context, ref VMRef, slot disks.Slot) (UPID, error) {
	if !slot.Valid() || slot.Bus() == disks.Unused {
		return "", invalidf("cannot convert a disk of %s: %q is not a slot such as scsi0", ref, slot)
	}
	return s.c.startOptionalTask(ctx, http.MethodPost, ref.path("template"), form{}.set("disk", string(slot)))
}

// DestroyOptions are the optional arguments of [VMService.Destroy].
type DestroyOptions struct {
	// Purge also removes the VM from HA, replication and backup jobs. Without it, an HA resource gives [ErrHAManaged].
	Purge bool
	// UnreferencedDisks also destroys every volume that bears the VMID but is not in the config, even one that another
	// VM has attached.
	UnreferencedDisks bool
}

// Destroy removes a stopped VM with every volume that it owns. ISOs and the volumes of other VMs stay.
//
// Unlike other writes, it is never resent after a wait, since the VMID may be another VM's by then. If the error is
// [Retryable], check the VM again and repeat the call.
func (s *VMService) Destroy(ctx context.Context, ref VMRef, opts DestroyOptions) (UPID, error) {
	f := form{}.flag("purge", opts.Purge).flag("destroy-unreferenced-disks", opts.UnreferencedDisks)
	return s.c.startTask(ctx, http.MethodDelete, s.kind.path(ref), f)
}

// MigrateOptions are the optional arguments of [VMService.Migrate].
type MigrateOptions struct {
	Online         bool              // needed for a running VM, and ignored for a stopped one
	WithLocalDisks bool              // needed for a running VM with disks that are not shared
	Storage        string            // where local disks go on the target; unset keeps their storage's name
	StorageMap     map[string]string // the same, by source storage; it goes before Storage
	BandwidthKiBps int               // unset leaves the limit to the cluster's settings
}

// Migrate moves a VM to another node, after which ref is stale and local volumes may have new IDs. A task that
// ends in "migration aborted" has left the VM where it was. After "migration problems" it may be on either node: ask
// [VMService.Locate].
//
// Under HA the task only files the request, and all options but Online are dropped. [VMService.WaitNode] awaits the
// move in either case.
func (s *VMService) Migrate(ctx context.Context, ref VMRef, node string, opts MigrateOptions) (UPID, error) {
	if err := asInvalid(nodePath(node).Err); err != nil {
		return "", err
	}
	storages, err := targetStorages(opts.Storage, opts.StorageMap)
	if err != nil {
		return "", fmt.Errorf("cannot migrate %s: %w", ref, err)
	}
	f := form{}.set("target", node).flag("online", opts.Online).flag("with-local-disks", opts.WithLocalDisks).
		list("targetstorage", storages).number("bwlimit", opts.BandwidthKiBps)
	return s.c.startTask(ctx, http.MethodPost, ref.path("migrate"), f)
}

// targetStorages lists where a migration puts local volumes: by their present storage, and then all others.
func targetStorages(others string, byStorage map[string]string) ([]string, error) {
	var storages []string
	for from, to := range byStorage {
		if from == "" || to == "" || strings.ContainsAny(from+to, ":,; ") {
			return nil, invalidf("%q and %q are not both names of storages", from, to)
		}
		storages = append(storages, from+":"+to)
	}
	slices.Sort(storages)
	return append(storages, splitList(others)...), nil
}

// SendKeys presses keys on the VM's keyboard, with one request each. They have QEMU's names: "a", "ret", "shift-a",
// "ctrl-alt-delete". An error says how many were sent.
func (s *VMService) SendKeys(ctx context.Context, ref VMRef, keys ...string) error {
	// The keys may spell a password, so errors count them and quote none.
	if i := slices.IndexFunc(keys, func(key string) bool { return len(splitList(key)) != 1 }); i >= 0 {
		return invalidf(`key %d for %s is not one key's name, such as "a", "spc" or "comma"`, i+1, ref)
	}
	for i, key := range keys {
		if err := s.c.write(ctx, http.MethodPut, ref.path("sendkey"), form{}.set("key", strings.TrimSpace(key))); err != nil {
			return fmt.Errorf("sent %d of %d keys: %w", i, len(keys), err)
		}
	}
	return nil
}

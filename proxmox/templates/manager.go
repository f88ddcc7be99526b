package templates

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// ErrBadImage means that an image's file has another checksum, is cut short, is past its size limit, or is no disk that
// Proxmox can import. Nothing was written to the cluster. It is permanent; see [provision.IsPermanent].
var ErrBadImage = errors.New("bad image")

const (
	copiesAtOnce = 4
	maxRounds    = 5
	// listingTimeout is well past the ten seconds that the cluster's listing takes to show a template.
	listingTimeout = 30 * time.Second
	pollInterval   = time.Second
)

// Manager keeps the templates of one owner. Make one with [New]. It is safe for concurrent use.
type Manager struct {
	client *proxmox.Client
	p      *provision.Provisioner
	owner  string

	mu      sync.Mutex
	sums    map[[2]string]knownSum
	staging map[string]chan struct{} // by version, closed when its files are uploaded
	jobs    map[string]*job          // by version
}

// New returns a manager for the templates of an owner. The arguments are those of [provision.New].
func New(client *proxmox.Client, owner string, opts ...provision.Option) *Manager {
	return &Manager{
		client: client, p: provision.New(client, owner, opts...), owner: normalise(owner),
		sums: map[[2]string]knownSum{}, staging: map[string]chan struct{}{}, jobs: map[string]*job{},
	}
}

// Template is one version of a template.
type Template struct {
	// Name is the spec's, in lower case.
	Name string
	// Version is 12 hex digits that follow from the owner, the name, the image's checksum and Image.Raw.
	Version string
	// Copies are Proxmox's templates, by name.
	Copies []provision.VM
	// Skipped are the nodes that got no copy, since they are offline or in maintenance. Call Ensure again when they are back.
	Skipped []string
}

// String gives NAME-VERSION. That is also the tag of the copies, which their clones inherit.
func (t Template) String() string { return t.Name + "-" + t.Version }

// Source is for the spec of a VM. It stands for every copy of this version, and for no other version.
func (t Template) Source() provision.Template { return provision.Template{Tags: []string{t.String()}} }

// version is a checked spec whose image has its checksum.
type version struct {
	Spec
	id string
}

func (v version) template() Template { return Template{Name: v.Name, Version: v.id} }

func (v version) String() string { return v.template().String() }

func (m *Manager) resolve(ctx context.Context, spec Spec, maxAge time.Duration) (version, error) {
	if err := m.checkArguments(); err != nil {
		return version{}, err
	}
	spec, err := spec.clean()
	if err != nil {
		return version{}, err
	}
	if spec.Image.Checksum, err = m.checksum(ctx, spec.Image, maxAge); err != nil {
		return version{}, fmt.Errorf("%s: %w", spec.Image, err)
	}
	return version{spec, provision.UniqueName("", m.owner, spec.Name, string(spec.Image.Checksum), strconv.FormatBool(spec.Image.Raw))}, nil
}

// checkArguments covers what is used before the provisioner can report it.
func (m *Manager) checkArguments() error {
	if m.client == nil {
		return fmt.Errorf("%w: the manager has no client", proxmox.ErrInvalid)
	}
	return nil
}

// Ensure makes the spec's version, with a copy within reach of each node, and blocks until VMs can be made from it.
// The image is fetched only if a copy needs it, and nothing is written before it has passed its checks. Other versions
// stay. After any failure, or the death of the process, call it again.
func (m *Manager) Ensure(ctx context.Context, spec Spec) (Template, error) {
	v, err := m.resolve(ctx, spec, 0)
	if err != nil {
		return Template{}, err
	}
	for range maxRounds {
		l, err := m.readLayout(ctx, v)
		if err == nil && l.needsUpload() {
			if err = m.dryRun(ctx, l); err == nil {
				err = m.stage(ctx, l)
			}
		}
		if err != nil {
			return Template{}, err
		}
		t, err := m.ensureCopies(ctx, l)
		if err != nil {
			return Template{}, err
		}
		if l.isBuilt() { // otherwise look again: only a finished copy shows how far it reaches
			return t, m.awaitListing(ctx, t)
		}
	}
	return Template{}, fmt.Errorf("%s still lacks a copy after %d rounds: something removes or locks them", v, maxRounds)
}

func (m *Manager) ensureCopies(ctx context.Context, l *layout) (Template, error) {
	t := l.template()
	t.Copies, t.Skipped = make([]provision.VM, len(l.copies)), l.skipped
	errs := make([]error, len(l.copies))
	var group errgroup.Group
	group.SetLimit(copiesAtOnce)
	for i, c := range l.copies {
		group.Go(func() error {
			t.Copies[i], errs[i] = m.p.EnsureTemplate(ctx, l.specOf(c, ""))
			return nil
		})
	}
	return t, errors.Join(append(errs, group.Wait())...)
}

// isListed reports whether placement will see every copy. While it sees only some, it migrates clones of those.
func (m *Manager) isListed(ctx context.Context, t Template) (bool, error) {
	if len(t.Copies) == 1 {
		return true, nil
	}
	resources, err := m.client.Cluster.Resources(ctx, proxmox.ResourceOptions{Kind: proxmox.ResourceGuests})
	listed := 0
	for _, row := range resources.Guests {
		if row.Template && t.hasCopy(row.VMID) {
			listed++
		}
	}
	return listed == len(t.Copies), err
}

func (t Template) hasCopy(vmid int) bool {
	for _, vm := range t.Copies {
		if vm.Ref.ID == vmid {
			return true
		}
	}
	return false
}

func (m *Manager) awaitListing(ctx context.Context, t Template) error {
	for began := time.Now(); time.Since(began) < listingTimeout; {
		if listed, err := m.isListed(ctx, t); listed || err != nil {
			return err
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

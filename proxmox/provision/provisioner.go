package provision

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/placement"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/guest"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// Provisioner makes, changes and destroys the VMs of one owner. It is safe for concurrent use. Share one, so that
// VMs which are placed at the same time see each other. It holds nothing that a restart would miss.
type Provisioner struct {
	client *proxmox.Client
	owner  string
	err    error // what is wrong with New's arguments; every call returns it

	policy       placement.Policy
	snippets     SnippetWriter
	concurrency  int
	storageLimit int
	retryTimeout time.Duration
	untagged     bool
	events       func(context.Context, Event)
	eventMu      semaphore
	hooks        []Hooks

	inventory    clusterReads
	placer       placer
	uploadMu     semaphore // for images, so that a fleet sends each once
	uploads      sync.Map  // file and place to *backgroundUpload
	imageSums    sync.Map  // path to summedFile
	configs      configScan
	thin         thinPools
	guests       *guest.Poller // for the calls that do not block
	pollsAgain   atomic.Bool   // a call has come back to a guest, so the caller keeps this provisioner
	lastSeen     sync.Map      // name to VMID; it says where to look, and proves nothing
	turns        sync.Map      // what one call does at a time, to semaphore
	storageSlots sync.Map      // storage to semaphore
}

// SnippetWriter puts a snippet file where a node finds it, which the API cannot do. Package snippets has one. Writing
// the same file again must be harmless. Files are deleted through the API, which needs Datastore.Allocate, and which
// does not see a hidden file that an interrupted write has left.
type SnippetWriter interface {
	WriteSnippet(ctx context.Context, node string, volume disks.VolumeID, data []byte) error
}

// An Option configures a [Provisioner].
type Option func(*Provisioner)

// WithPolicy sets how nodes are filled. The default spreads VMs, and overcommits only CPUs.
func WithPolicy(policy placement.Policy) Option { return func(p *Provisioner) { p.policy = policy } }

// WithSnippetWriter allows specs that deliver their seed as snippets.
func WithSnippetWriter(w SnippetWriter) Option { return func(p *Provisioner) { p.snippets = w } }

// WithConcurrency sets how many VMs [Provisioner.EnsureAll] works on at once. Those that only wait for their guest
// do not count. The default is 8.
func WithConcurrency(n int) Option { return func(p *Provisioner) { p.concurrency = n } }

// WithStorageLimit sets how many clones, imports and moves the blocking calls run on one storage at once. Beyond a few,
// they time out on the storage's lock. The default is 4.
func WithStorageLimit(n int) Option { return func(p *Provisioner) { p.storageLimit = n } }

// WithRetryTimeout sets how long errors are ridden out while nothing succeeds. After that a blocking call returns, and
// a failure of unknown cause is permanent. The default is two minutes.
func WithRetryTimeout(d time.Duration) Option { return func(p *Provisioner) { p.retryTimeout = d } }

// WithoutTags keeps the provisioner's own tags off its VMs, for a datacenter whose tag policy forbids them. The owner
// mark in the notes is then all that says whose a VM is.
func WithoutTags() Option { return func(p *Provisioner) { p.untagged = true } }

// WithEvents reports progress, with the context of the call that made it. Calls never overlap, and must be quick.
func WithEvents(report func(context.Context, Event)) Option {
	return func(p *Provisioner) { p.events = report }
}

// New returns a provisioner for the VMs of an owner, such as a cluster's or a workspace's name. Letter case and
// surrounding blanks do not count. It makes no request; if an argument is bad, every call says so.
func New(client *proxmox.Client, owner string, opts ...Option) *Provisioner {
	p := &Provisioner{
		client: client, owner: stored.Normalise(owner), concurrency: 8, storageLimit: 4, retryTimeout: retry.DefaultTimeout,
		eventMu: newSemaphore(1), uploadMu: newSemaphore(1),
	}
	for _, opt := range opts {
		opt(p)
	}
	p.inventory.init(client)
	p.configs.init()
	p.guests = guest.NewPoller(client)
	err := p.placer.init(p.policy)
	switch {
	case client == nil:
		p.err = fmt.Errorf("%w: the provisioner has no client", proxmox.ErrInvalid)
	case p.inventory.cache.Client() != client:
		p.err = fmt.Errorf("%w: the provisioner's inventory was made with another client, which may see other guests", proxmox.ErrInvalid)
	case p.owner == "" || len(p.owner) > maxLabel:
		p.err = fmt.Errorf("%w: the provisioner's owner needs 1 to %d bytes", proxmox.ErrInvalid, maxLabel)
	case p.concurrency < 1 || p.storageLimit < 1:
		p.err = fmt.Errorf("%w: the provisioner's concurrency and storage limit must be 1 or more", proxmox.ErrInvalid)
	case p.retryTimeout < 0:
		p.err = fmt.Errorf("%w: the provisioner's retry timeout is negative", proxmox.ErrInvalid)
	case err != nil:
		p.err = fmt.Errorf("%w: %w", proxmox.ErrInvalid, err)
	}
	return p
}

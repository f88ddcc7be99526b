// Package program is a user's program, written against the first release. The upgrade test compiles it once against
// today's code and once against each release, so it may use only the API that all of them have.
//
// Its own API has only standard types, since those are all that the copies share.
package program

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

// Config is what a [Program] starts with. As an alias, it is the same type in every copy of the package.
type Config = struct {
	Scenario    string // one of [Scenarios], or [RolledBack]
	Description string // of the VM
	// FixedIDs sets the VM's UUID and MAC in the spec, so that its seed is the same on every run.
	FixedIDs bool

	URL, TokenID, TokenSecret string
	HTTPClient                *http.Client
	WrapTransport             func(http.RoundTripper) http.RoundTripper
	WriteSnippet              func(ctx context.Context, node, volume string, data []byte) error

	ImageURL, ImagePath, ImageChecksum string // all of one image
}

// Program is one process that looks after one VM.
type Program struct {
	scenario
	client      *proxmox.Client
	provisioner *provision.Provisioner
}

// New starts a process. It makes no request.
func New(cfg Config) (*Program, error) {
	s, ok := scenarios(cfg)[cfg.Scenario]
	if !ok {
		return nil, fmt.Errorf("no scenario is named %q", cfg.Scenario)
	}
	client, err := proxmox.NewClient(cfg.URL, proxmox.WithToken(cfg.TokenID, cfg.TokenSecret),
		proxmox.WithHTTPClient(cfg.HTTPClient), proxmox.WithRoundTripper(cfg.WrapTransport))
	if err != nil {
		return nil, err
	}
	provisioner := provision.New(client, "Team A/prod", provision.WithSnippetWriter(snippetWriter(cfg.WriteSnippet)))
	return &Program{scenario: s, client: client, provisioner: provisioner}, nil
}

type snippetWriter func(ctx context.Context, node, volume string, data []byte) error

func (w snippetWriter) WriteSnippet(ctx context.Context, node string, volume disks.VolumeID, data []byte) error {
	return w(ctx, node, string(volume), data)
}

// Close closes the process's connections.
func (p *Program) Close() { p.client.CloseIdleConnections() }

// prepare makes the template or adopts the VM, if the scenario has one.
func (p *Program) prepare(ctx context.Context) (err error) {
	switch {
	case p.template != nil:
		_, err = p.provisioner.EnsureTemplate(ctx, *p.template)
	case p.adopt:
		_, err = p.provisioner.Adopt(ctx, p.spec.Name, HandMadeVMID)
	}
	return err
}

// Ensure brings the VM to its spec.
func (p *Program) Ensure(ctx context.Context) error {
	if err := p.prepare(ctx); err != nil {
		return err
	}
	_, err := p.provisioner.Ensure(ctx, p.spec)
	return err
}

// Reconcile takes one step. It returns no pause when the VM is done or has failed for good.
func (p *Program) Reconcile(ctx context.Context, progress string) (next string, pause time.Duration, err error) {
	if progress == "" {
		if err := p.prepare(ctx); err != nil {
			return "", 0, err
		}
	}
	status, err := p.provisioner.Reconcile(ctx, p.spec, provision.Progress(progress))
	return string(status.Progress), status.RetryAfter, err
}

// Plan returns the changes that Ensure would make to the VM.
func (p *Program) Plan(ctx context.Context) (changes []string, err error) {
	plan, err := p.provisioner.Plan(ctx, p.spec)
	for _, change := range plan {
		changes = append(changes, change.String())
	}
	return changes, err
}

// List returns the VMIDs of the owner's VMs and templates.
func (p *Program) List(ctx context.Context) (vmids []int, err error) {
	vms, err := p.provisioner.List(ctx)
	for _, vm := range vms {
		vmids = append(vmids, vm.Ref.ID)
	}
	return vmids, err
}

// Destroy removes all that Ensure made or adopted.
func (p *Program) Destroy(ctx context.Context) error {
	if err := p.provisioner.Destroy(ctx, p.spec); err != nil || p.template == nil {
		return err
	}
	return p.provisioner.Destroy(ctx, *p.template)
}

package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/pvekit/pvekit/internal/qemuconf"
)

// ErrVMGone means that no VM in the cluster has the ID. It is an [ErrVMNotFound], which by itself may also mean that
// the VM has moved.
var ErrVMGone = fmt.Errorf("%w in the cluster", ErrVMNotFound)

func (s *VMService) listed(ctx context.Context) ([]GuestResource, error) {
	resources, err := s.c.Cluster.Resources(ctx, ResourceOptions{Kind: ResourceGuests})
	return resources.Guests, err
}

// Locate says which node a VM is on, even if that node is down. It returns [ErrVMGone] only on proof. Proxmox leaves
// out of its lists what the caller may not see, so an ID that is taken but not listed gives [ErrPermission].
func (s *VMService) Locate(ctx context.Context, vmid int) (VMRef, error) {
	guest, err := s.c.Cluster.locate(ctx, vmid, s.kind.String())
	if err != nil {
		return VMRef{}, err
	}
	if guest.kind() != s.kind {
		return VMRef{}, vmGone("%d is a %s, and not a %s", vmid, guest.kind(), s.kind)
	}
	return guest.Ref(), nil
}

func vmGone(format string, args ...any) error {
	e := localError(ErrVMGone, format, args...)
	e.Missing = ObjectVM
	return e
}

// VMSelector picks VMs. One matches if it meets every field that is set. Letter case counts only in Pool.
type VMSelector struct {
	VMID      int      // only the VM with this ID
	Name      string   // the whole name; several VMs may have it
	Tags      []string // it has all of these
	ExactTags bool     // and no others
	UUID      string   // of SMBIOS; this costs one read for each VM that the other fields leave
	Node      string   // that the VM is on now
	Pool      string   // the caller needs Pool.Audit to see it
}

// String describes the selector in words.
func (sel VMSelector) String() string {
	var parts []string
	for _, part := range [][2]string{
		{"ID", intText(sel.VMID)}, {"name", sel.Name}, {"tags", strings.Join(sel.Tags, ";")}, {"UUID", sel.UUID},
		{"node", sel.Node}, {"pool", sel.Pool},
	} {
		if part[1] != "" {
			parts = append(parts, fmt.Sprintf("%s %q", part[0], part[1]))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "anything")
}

func matchesText(wanted, text string) bool {
	wanted = strings.TrimSpace(wanted)
	return wanted == "" || strings.EqualFold(wanted, text)
}

// admits checks what the cluster's list always has right.
func (sel VMSelector) admits(g GuestResource) bool {
	have, want := strings.Join(g.Tags, ";"), strings.Join(sel.Tags, ";")
	if !qemuconf.Same("tags", have+";"+want, have) || (sel.ExactTags && !qemuconf.Same("tags", have, want)) {
		return false
	}
	return !g.Container && (sel.VMID == 0 || sel.VMID == g.VMID) && matchesText(sel.Node, g.Node) &&
		(sel.Pool == "" || sel.Pool == g.Pool)
}

// FoundVM is a VM or template that matched a [VMSelector].
type FoundVM struct {
	Ref      VMRef    // where it is now
	Name     string   // as in its config
	Tags     []string // all that it has, not only those that were asked for
	Pool     string   // empty without Pool.Audit
	Template bool     // it can be cloned, and not started
}

// Find returns the VMs and templates that match and that the caller may see, in the order of their IDs.
//
// It reads the cluster's list, where names lag by some ten seconds and a new VM has none. So it also reads the configs
// of nameless VMs and of those whose name matches. Only a VM that was renamed within that time is missed.
//
// A VM on a node that is down is judged by what the list still has. If that cannot settle it, Find returns the other
// matches together with the error, such as [ErrNodeUnreachable], unless a UUID was asked for and found.
func (s *VMService) Find(ctx context.Context, sel VMSelector) ([]FoundVM, error) {
	return s.search(ctx, vmSearch{VMSelector: sel})
}

// Templates is [VMService.Find] for templates alone. It returns every match, since each node may have its own copy.
func (s *VMService) Templates(ctx context.Context, sel VMSelector) ([]FoundVM, error) {
	return s.search(ctx, vmSearch{VMSelector: sel, templates: true})
}

// FindOne is [VMService.Find] for a selector that must match exactly one VM. No match is an [ErrVMNotFound], and
// several are an [ErrInvalid] that lists them.
func (s *VMService) FindOne(ctx context.Context, sel VMSelector) (FoundVM, error) {
	if sel.VMID == 0 && strings.TrimSpace(sel.Name+sel.UUID+strings.Join(sel.Tags, "")) == "" {
		return FoundVM{}, invalidf("to find one VM, give its ID, name, tags or UUID")
	}
	found, err := s.Find(ctx, sel)
	switch {
	case err != nil:
		return FoundVM{}, err
	case len(found) == 0:
		return FoundVM{}, notFoundf(ObjectVM, "no VM that this caller may see has %s", sel)
	case len(found) > 1:
		refs := convert(found, func(vm FoundVM) string { return vm.Ref.String() })
		return FoundVM{}, invalidf("%d VMs have %s: %s", len(found), sel, strings.Join(refs, ", "))
	}
	return found[0], nil
}

type vmSearch struct {
	VMSelector
	templates bool
}

// candidate is a listed VM on its way to a verdict.
type candidate struct {
	FoundVM
	named bool // the list has its name and template flag, though they may be stale
	uuid  string
	err   error // why its config was not read
}

func (q vmSearch) fits(c *candidate) bool {
	return matchesText(q.Name, c.Name) && (c.Template || !q.templates)
}

func (s *VMService) search(ctx context.Context, q vmSearch) ([]FoundVM, error) {
	guests, err := s.listed(ctx)
	if err != nil {
		return nil, err
	}
	var candidates []*candidate
	toRead := map[string][]*candidate{}
	for _, g := range guests {
		c := &candidate{
			FoundVM: FoundVM{Ref: g.Ref(), Name: g.Name, Tags: g.Tags, Pool: g.Pool, Template: g.Template},
			named:   g.Known,
		}
		// The template flag lags too, so a VM that fits a narrow selector in all else is worth a read.
		narrow := q.Name != "" || q.templates && (q.VMID != 0 || len(q.Tags) > 0)
		if !q.admits(g) || c.named && !matchesText(q.Name, c.Name) {
			continue
		}
		candidates = append(candidates, c)
		if !c.named || q.UUID != "" || narrow {
			toRead[g.Node] = append(toRead[g.Node], c)
		}
	}
	var group errgroup.Group
	for _, onNode := range toRead {
		group.Go(func() error {
			s.readCandidates(ctx, onNode)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return q.verdict(candidates)
}

// readCandidates reads the VMs of one node, and asks no further once the node proves to be down.
func (s *VMService) readCandidates(ctx context.Context, candidates []*candidate) {
	var down error
	for _, c := range candidates {
		if c.err = down; down != nil {
			continue
		}
		if c.err = s.readCandidate(ctx, c); errors.Is(c.err, ErrVMNotFound) {
			if c.Ref, c.err = s.Locate(ctx, c.Ref.ID); c.err == nil {
				c.err = s.readCandidate(ctx, c)
			}
		} else if errors.Is(c.err, ErrNodeUnreachable) {
			down = c.err
		}
	}
}

func (s *VMService) readCandidate(ctx context.Context, c *candidate) error {
	cfg, err := s.Config(ctx, c.Ref)
	if err == nil {
		c.Name, c.Template, c.uuid = cfg.Name, cfg.Template, cfg.SMBIOS.UUID
	}
	return err
}

func (q vmSearch) verdict(candidates []*candidate) ([]FoundVM, error) {
	var found []FoundVM
	var doubt error
	for _, c := range candidates {
		switch {
		case errors.Is(c.err, ErrVMGone):
		case c.err != nil && (q.UUID != "" || !c.named && (q.Name != "" || q.templates)):
			doubt = cmp.Or(doubt, fmt.Errorf("cannot tell whether %s matches: %w", c.Ref, c.err))
		case q.fits(c) && matchesText(q.UUID, c.uuid):
			found = append(found, c.FoundVM)
		}
	}
	slices.SortFunc(found, func(a, b FoundVM) int { return cmp.Compare(a.Ref.ID, b.Ref.ID) })
	if q.UUID != "" && len(found) > 0 {
		return found, nil
	}
	return found, doubt
}

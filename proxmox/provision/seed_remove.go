package provision

import (
	"context"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
)

// removeSeed takes two steps, each noted in the mark, so that a rerun neither leaks the files nor brings them back.
func (g *goal) removeSeed(s *scene) ([]step, error) {
	m := s.mark
	switch {
	case m.seedState == seedEjected:
		return []step{clearSeedsStep(s, "delete the seed's files", func(ctx context.Context, r *run) error {
			return r.finishEjecting(ctx, s)
		})}, nil
	case m.seedState != "" || m.seed == "" || !m.ready || g.CloudInit == nil || !g.CloudInit.RemoveWhenReady:
		return nil, nil
	}
	next := s.config.Clone()
	if drive, ok := s.seedDrive(); ok { // a running VM can eject, but not lose the drive
		if err := next.SetCDROM(drive.Slot(), ""); err != nil {
			return nil, err
		}
	}
	if strings.Contains(string(next.CloudInit.Custom.User), s.seedName().String()) {
		next.CloudInit.Custom = proxmox.CloudInitSnippets{}
	}
	m.seedState = seedEjected
	setMark(next, m)
	return updateSteps(s, PhaseSeeding, next, "eject the seed"), nil
}

// finishEjecting also takes back what an eject that was cut off leaves pending: Proxmox appends even an empty drive to
// the boot order.
func (r *run) finishEjecting(ctx context.Context, s *scene) error {
	pending, err := r.p.client.VMs.Pending(ctx, s.ref)
	if err != nil {
		return err
	}
	if slices.Equal(pending.Next.Boot, append(slices.Clone(s.config.Boot), s.mark.unlisted)) {
		return r.p.client.VMs.Revert(ctx, s.ref, []string{"boot"}, proxmox.RevertOptions{Digest: s.config.Digest})
	}
	return r.remark(ctx, s.machine, func(m *mark) { m.seedState = seedRemoved })
}

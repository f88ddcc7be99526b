package provision

import (
	"context"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

type powerAction string

const (
	start    powerAction = "start"
	resume   powerAction = "resume"
	shutDown powerAction = "shut down"
	cutPower powerAction = "stop"
)

// endsRunning reports whether the VM is to be on once all steps are taken.
func (g *desired) endsRunning(s *observed) bool {
	if g.Power != PowerKeep {
		return g.Power == PowerOn
	}
	m := s.Mark
	firstStart := m.Unstarted || (!m.Built && !s.used)
	return s.running() || (!s.Hibernated() && (firstStart || m.Restarting))
}

// noteFirstStart comes after the power step. From then on PowerKeep leaves the VM as it finds it.
func (g *desired) noteFirstStart(s *observed) ([]step, error) {
	if !s.Mark.Unstarted {
		return nil, nil
	}
	return []step{markStep(s.vmRecord, PhaseStarting, "note the first start", func(m *stored.Mark) { m.Unstarted = false })}, nil
}

func (g *desired) power(s *observed) ([]step, error) {
	switch {
	case g.endsRunning(s) && !s.running():
		return []step{g.powerStep(s, start)}, nil
	case g.Power == PowerOn && s.status.QEMUState == "paused" && s.config.Lock == "": // not for an I/O error or a backup
		return []step{g.powerStep(s, resume)}, nil
	case g.Power == PowerOff && s.running():
		return []step{g.powerStep(s, shutDown)}, g.Shutdown.refusal(s.Label(), s.status)
	}
	return nil, nil
}

func (a powerAction) phase() Phase {
	if a == start || a == resume {
		return PhaseStarting
	}
	return PhaseStopping
}

func (g *desired) powerStep(s *observed, action powerAction) step {
	next := step{
		phase:   action.phase(),
		changes: []Change{{Field: "Power", Description: string(action), Impact: InPlace}},
		do: func(ctx context.Context, e env) (result, error) {
			if w := s.awaitFirewall(); w != nil {
				return result{wait: w}, nil
			}
			if w, err := g.awaitHA(ctx, e, s, action); w != nil || err != nil {
				return result{wait: w}, err
			}
			res, err := started(g.switchPower(ctx, e, s, action))
			res.stale = stalePower
			return res, err
		},
	}
	if action == shutDown || action == cutPower {
		next.harm = &harm{kind: claim.Stops, guest: s.Guest}
	}
	return next
}

func (g *desired) switchPower(ctx context.Context, e env, s *observed, action powerAction) (proxmox.UPID, error) {
	switch action {
	case resume:
		return e.client.VMs.Resume(ctx, s.Ref)
	case shutDown:
		if err := g.Shutdown.justFailed(ctx, e, s.Guest); err != nil {
			return "", err
		}
		return s.requests(e.client).Shutdown(ctx, s.Ref, g.Shutdown.options())
	case cutPower:
		return s.requests(e.client).Stop(ctx, s.Ref, proxmox.StopOptions{})
	}
	if err := g.failedStart(ctx, e, s); err != nil {
		return "", err
	}
	if err := g.restoreSeed(ctx, e, s); err != nil {
		return "", err
	}
	return s.requests(e.client).Start(ctx, s.Ref)
}

package provision

import (
	"context"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/claim"
)

const shutdownGrace = 3 * time.Minute

type powerAction string

const (
	start    powerAction = "start"
	resume   powerAction = "resume"
	shutDown powerAction = "shut down"
	cutPower powerAction = "stop"
)

func (g *desired) power(s *observed) ([]step, error) {
	switch {
	case g.Power == PowerOn && !s.running():
		return []step{g.powerStep(s, start)}, nil
	case g.Power == PowerOn && s.status.QEMUState == "paused" && s.config.Lock == "": // not for an I/O error or a backup
		return []step{g.powerStep(s, resume)}, nil
	case g.Power == PowerOff && s.running():
		return []step{g.powerStep(s, shutDown)}, nil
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
			if w, err := awaitHA(ctx, e, s, action); w != nil || err != nil {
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
		return e.client.VMs.Shutdown(ctx, s.Ref, proxmox.ShutdownOptions{Timeout: shutdownGrace, Force: true})
	case cutPower:
		return e.client.VMs.Stop(ctx, s.Ref, proxmox.StopOptions{})
	}
	if err := failedStart(ctx, e, s); err != nil {
		return "", err
	}
	if err := g.restoreSeed(ctx, e, s); err != nil {
		return "", err
	}
	return e.client.VMs.Start(ctx, s.Ref)
}

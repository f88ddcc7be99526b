package proxmoxtest

import (
	"context"
	"slices"
	"time"
)

// workFrozen spends a share of the task's time. If asked, the guest's file systems are frozen for the first half of it,
// and a task that is killed meanwhile leaves them so.
func (w *worker) workFrozen(v *vm, freeze bool, share float64) error {
	g := v.guest
	if !freeze || g == nil || !g.hasAgent || g.frozen || v.qmpStatus != "" {
		return w.work(share)
	}
	if m, isScripted := g.Machine.(*scripted); isScripted && !m.canFreeze() {
		return w.work(share)
	}
	w.logf("INFO: issuing guest-agent 'fs-freeze' command")
	g.frozen = true
	err := w.work(share / 2)
	g.frozen = false
	w.logf("INFO: issuing guest-agent 'fs-thaw' command")
	if err != nil {
		return err
	}
	return w.work(share / 2)
}

func (m *scripted) canFreeze() bool {
	return !m.silent && time.Since(m.started) >= m.BootTime/2 && !slices.Contains(m.Blocked, "guest-fsfreeze-freeze")
}

// ask passes a command to the guest. Freezing is played here, so that it is the same with any [Machine].
func (s *agentSession) ask(ctx context.Context, command string, text []byte) ([]byte, error) {
	g := s.guest
	m, isScripted := g.Machine.(*scripted)
	switch {
	case command == "guest-ping", isScripted && slices.Contains(m.Blocked, command):
	case command == "guest-fsfreeze-status" && g.frozen:
		return agentReturn("frozen")
	case command == "guest-fsfreeze-status":
		return agentReturn("thawed")
	case command == "guest-fsfreeze-thaw":
		thawed := flag(g.frozen)
		g.frozen = false
		return agentReturn(thawed)
	case g.frozen && isScripted && m.OldAgent:
		return agentRefusal("CommandNotFound", "Command %s has been disabled: the agent is in frozen state", command)
	case g.frozen:
		return agentBlocks(command)
	case command == "guest-fsfreeze-freeze":
		g.frozen = true
		return agentReturn(1)
	}
	s.c.leave()
	defer s.c.enter()
	return g.Agent(ctx, text)
}

func agentBlocks(command string) ([]byte, error) {
	return agentRefusal("CommandNotFound", "Command %s has been disabled: the command is not allowed", command)
}

package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/firewall"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// firewallDelay is how long a node may take to apply a firewall. Its daemon looks every ten seconds, and the start of
// a VM does not prompt it.
const firewallDelay = 12 * time.Second

// filters reports a spec that has the VM's firewall on.
func (g *desired) filters() bool { return isOn(g.firewall.Options.Enabled) }

// flagNICs sends the traffic of each NIC through the firewall, unless the spec says otherwise for that NIC.
func (g *desired) flagNICs(config *proxmox.VMConfig) {
	if !g.filters() {
		return
	}
	for i, nic := range config.NICs {
		if g.config.NICs[i].Firewall == nil && !isOn(nic.Firewall) {
			nic.Firewall = new(true)
			config.NICs[i] = nic
		}
	}
}

// observeFirewall does not read again what this call has found to be right.
func (p *Provisioner) observeFirewall(ctx context.Context, g *desired, s *observed) (err error) {
	if g.Firewall != nil && (s.firewall.Options.Digest == "" || g.firewall.Next(s.firewall).Kind != firewall.None) {
		s.firewall, err = readFirewall(ctx, p.client, s.Ref)
	}
	return err
}

func readFirewall(ctx context.Context, client *proxmox.Client, ref proxmox.VMRef) (s firewall.State, err error) {
	if s.Options, err = client.Firewall.Options(ctx, ref); err != nil {
		return firewall.State{}, err
	}
	if s.Rules, err = client.Firewall.Rules(ctx, ref); err != nil {
		return firewall.State{}, err
	}
	return s, nil
}

// setFirewall is one step of many writes, each of which is chosen from what the one before has left.
func (g *desired) setFirewall(s *observed) ([]step, error) {
	if g.Firewall == nil {
		return nil, nil
	}
	var changes []Change
	change := func(format string, args ...any) {
		changes = append(changes, Change{Field: "Firewall", Description: fmt.Sprintf(format, args...), Impact: InPlace})
	}
	switch missing, unwanted, same := g.firewall.Difference(s.firewall); {
	case same:
	case missing+unwanted == 0:
		change("put the firewall's rules in order")
	default:
		change("change the firewall's rules: %d to add, %d to remove", missing, unwanted)
	}
	if !g.firewall.HasOptions(s.firewall) {
		change("set the firewall's options")
	}
	if len(changes) == 0 {
		return nil, nil
	}
	have := s.firewall
	have.New = !s.Mark.Built && !s.used && !s.running()
	return []step{{phase: PhaseConfiguring, changes: changes, do: func(ctx context.Context, e env) (result, error) {
		return result{}, writeFirewall(ctx, e.client, s.Ref, g.firewall, have)
	}}}, nil
}

func writeFirewall(ctx context.Context, client *proxmox.Client, ref proxmox.VMRef, want firewall.Want, have firewall.State) (err error) {
	const writesPerRule = 4 // add, move, switch on, and delete the old one
	var last firewall.Write
	for range writesPerRule*(len(want.Rules)+len(have.Rules)) + 2 {
		write := want.Next(have)
		switch write.Kind {
		case firewall.None:
			return nil
		case firewall.SetOptions:
			options := want.Options
			options.Digest = have.Options.Digest
			err = client.Firewall.SetOptions(ctx, ref, options)
			have.Options = want.Options
		case firewall.Add:
			if last.Kind == firewall.Add && slices.Equal(last.Rules, write.Rules) {
				return retry.Conflict.Errorf("a firewall rule of %s does not read back as it was written", ref)
			}
			for i := len(write.Rules) - 1; i >= 0 && err == nil; i-- {
				err = client.Firewall.AddRule(ctx, ref, write.Rules[i])
			}
			last = write
		case firewall.Move:
			err = client.Firewall.MoveRule(ctx, ref, write.Rule, write.Before)
		case firewall.Update:
			err = client.Firewall.UpdateRule(ctx, ref, write.Rule)
			last = write
		case firewall.Delete:
			err = client.Firewall.DeleteRule(ctx, ref, write.Rule)
		}
		if err != nil {
			return err
		}
		if have.Rules, err = client.Firewall.Rules(ctx, ref); err != nil {
			return err
		}
	}
	return retry.Conflict.Errorf("someone else keeps changing the firewall of %s", ref)
}

// noteFirewall belongs to the write that marks a VM as built. By then it has its firewall, its NICs and its node.
func (g *desired) noteFirewall(m *stored.Mark) {
	if g.filters() && g.op == opEnsure {
		m.FirewallAt = int(time.Now().Unix())
	}
}

// noteFirewallAgain is for a VM that a move or a restore has brought to a node, which knows only its own guests'
// firewalls. The time is after that of the job, whatever the two clocks say.
func (g *desired) noteFirewallAgain(m *stored.Mark) {
	if g.mayFilter(*m) {
		m.FirewallAt = max(int(time.Now().Unix()), m.Job+1)
	}
}

func (g *desired) mayFilter(m stored.Mark) bool { return g.filters() || m.FirewallAt != 0 }

// awaitFirewall holds back a start until the node has had time to apply the firewall.
func (s *observed) awaitFirewall() *wait {
	if s.running() || time.Since(time.Unix(int64(s.Mark.FirewallAt), 0)).Abs() > firewallDelay { // another process's clock may be ahead
		return nil
	}
	return waitFor(PhaseStarting, "%s to apply the firewall", s.Ref.Node)
}

// checkStaysFiltered refuses to replace a VM whose firewall is on by one that would have none, unless the spec says so.
func (p *Provisioner) checkStaysFiltered(ctx context.Context, g *desired, old *observed) error {
	flagged := slices.ContainsFunc(slices.Collect(maps.Values(old.config.NICs)), func(nic proxmox.NIC) bool { return isOn(nic.Firewall) })
	if g.Firewall != nil || old.isContainer() || !flagged {
		return nil
	}
	options, err := p.client.Firewall.Options(ctx, old.Ref)
	if err != nil || !isOn(options.Enabled) {
		return err
	}
	refusal := invalid("the firewall of %s is on, and its successor would have none: set Firewall, with Enabled false if that is meant", old.Ref)
	source, cloned := g.Source.(Template)
	if !cloned {
		return refusal
	}
	copies, err := p.findTemplates(ctx, old.cluster, source)
	for _, template := range copies { // a clone gets its template's
		if options, err := p.client.Firewall.Options(ctx, template.Ref); err != nil || !isOn(options.Enabled) {
			return cmp.Or(err, refusal)
		}
	}
	return err
}

func (c *vmCheck) checkFirewall(ctx context.Context) {
	if c.g.Firewall == nil || (!c.fields["Firewall"] && !c.partial) {
		return
	}
	c.needOnVM("VM.Config.Network")
	c.problems = append(c.problems, c.g.firewallProblems(ctx, &c.factReader)...)
}

// firewallProblems finds what would keep the spec's firewall from filtering, although Proxmox accepts it.
func (g *desired) firewallProblems(ctx context.Context, r *factReader) (problems []problem) {
	if !g.filters() {
		return nil
	}
	switch on, ok := known(readFact(ctx, r, readKey{kind: "firewall"}, r.p.client.Firewall.DatacenterEnabled)); {
	case !ok:
		problems = append(problems, problem{
			topic: TopicFirewall, warning: true,
			err: errors.New("cannot tell whether the datacenter's firewall is on, without which none filters: that takes Sys.Audit on /"),
		})
	case !on:
		problems = append(problems, problem{
			topic: TopicFirewall, warning: true, err: fmt.Errorf("the datacenter's firewall is off, so that of %s filters nothing", g.Name),
		})
	}
	for _, rule := range g.firewall.Rules {
		if rule.Group == "" {
			continue
		}
		groups, ok := known(readFact(ctx, r, readKey{kind: "security groups"}, r.p.client.Firewall.Groups))
		if ok && !slices.Contains(groups, rule.Group) {
			problems = append(problems, problem{
				topic: TopicFirewall,
				err:   retry.Permanent.Errorf("%w: Firewall: there is no security group %q", proxmox.ErrNotFound, rule.Group),
			})
		}
	}
	return problems
}

package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/retry"
)

// vmCheck holds an outcome against the cluster. A check whose facts cannot be read is skipped.
type vmCheck struct {
	*outcome
	factReader
	permissions proxmox.Permissions // nil if they cannot be read
	problems    []problem
}

func (p *Provisioner) newVMCheck(ctx context.Context, o *outcome, fresh bool) (*vmCheck, error) {
	c := &vmCheck{outcome: o, factReader: p.newFactReader(fresh)}
	if fresh {
		p.inventory.forgetPermissions(ctx)
	}
	var err error
	c.permissions, err = p.inventory.held(ctx)
	c.note(err)
	return c, c.outage
}

func (c *vmCheck) run(ctx context.Context) {
	if c.refused != nil {
		c.fail(TopicVM, c.refused)
	}
	for _, check := range []func(context.Context){
		c.checkKeys, c.checkRootOnly, c.checkNICsWithoutBridge, c.checkPrivileges, c.checkTags, c.checkPool, c.checkHA, c.checkHARule,
		c.checkCPU, c.checkMachine, c.checkSize, c.checkBridges, c.checkMappings,
		c.checkImage, c.checkSeedPlace, c.checkRedelivery, c.checkIgnoredSeed, c.checkDiskStorages, c.checkCloneFormat, c.checkDiskRemovals, c.checkFiles, c.checkThinPools,
		c.checkAttachments, c.checkAddress, c.checkFirewall,
	} {
		check(ctx)
	}
	c.checkTopology()
	c.checkGuestType()
	c.checkBootOrder()
	c.checkPlacement()
	if !c.partial {
		c.problems = slices.Concat(c.problems, c.g.readinessProblems(c.config), c.g.seedProblems(c.s))
	}
}

func (c *vmCheck) add(pr problem) {
	if !slices.ContainsFunc(c.problems, func(other problem) bool { return other.err.Error() == pr.err.Error() }) {
		c.problems = append(c.problems, pr)
	}
}

func (c *vmCheck) fail(topic Topic, err error) { c.add(problem{topic: topic, err: err}) }

func (c *vmCheck) warn(topic Topic, format string, args ...any) {
	c.add(problem{topic: topic, err: fmt.Errorf(format, args...), warning: true})
}

// cannotRun is for what Proxmox accepts in a config, and fails on at the start. It only warns of a VM that stays off.
func (c *vmCheck) cannotRun(topic Topic, err error) {
	c.add(problem{topic: topic, err: err, warning: !c.g.endsRunning(c.s)})
}

func invalid(format string, args ...any) error {
	return retry.Permanent.Errorf("%w: %s", proxmox.ErrInvalid, fmt.Sprintf(format, args...))
}

// missing has the class and the detail that the server's own refusal would have.
func missing(kind proxmox.ObjectKind, format string, args ...any) error {
	detail := &proxmox.Error{Message: fmt.Sprintf(format, args...), Missing: kind, NotRun: true}
	return retry.Permanent.Errorf("%w: %w", proxmox.ErrNotFound, detail)
}

func placementWarning(text string) problem {
	return problem{topic: TopicCapacity, err: errors.New("placement: " + text), warning: true}
}

func (c *vmCheck) checkPlacement() {
	var warnings []string
	switch {
	case c.create != nil:
		warnings = c.create.at.warnings
	case c.fields["HA"] && c.s.Mark.Built && !c.s.seenUnbuilt:
		warnings = c.g.placementWarnings(c.s.cluster, c.s.vmRecord)
	}
	for _, warning := range warnings {
		c.add(placementWarning(warning))
	}
	if c.fields["Placement"] && c.s.cluster.offline(c.node) {
		c.fail(TopicNode, retry.Later.Errorf("%w: the %s is to move to %s, which is offline", proxmox.ErrNodeUnreachable, c.g.noun(), c.node))
	}
}

func (c *vmCheck) checkPool(ctx context.Context) {
	if c.create != nil || c.fields["Pool"] {
		c.checkPoolExists(ctx, c.g.Pool)
	}
}

func (c *vmCheck) checkPoolExists(ctx context.Context, pool string) {
	if pool != "" && c.poolMissing(ctx, pool) {
		c.add(problem{
			topic: TopicSpec, err: missing(proxmox.ObjectPool, "Pool: there is no pool %q", pool),
			suggestion: "pveum pool add " + shellWord(pool),
		})
	}
}

func (c *vmCheck) needVersion(ctx context.Context, major, minor int, feature string) {
	if version, older := c.olderThan(ctx, major, minor); older {
		c.fail(TopicVersion, fmt.Errorf("%s needs Proxmox VE %d.%d, and this is %s: %w", feature, major, minor, version, proxmox.ErrUnsupported))
	}
}

func (c *vmCheck) checkHA(ctx context.Context) {
	if c.s.status.HAState == "error" && (c.starts || c.fields["Power"]) {
		c.fail(TopicVM, haFailure(c.s.Label()))
	}
	ha := c.g.HA
	if ha == nil || (!c.fields["HA"] && c.create == nil) {
		return
	}
	if ha.Failback != nil {
		c.needVersion(ctx, 9, 0, "HA.Failback")
	}
	group := strings.TrimSpace(ha.Group)
	if group == "" || group == proxmox.NoHAGroup {
		return
	}
	// Version 9 lists and takes groups until every node has been upgraded.
	groups, listed := c.haGroups(ctx)
	s, ok := c.server(ctx)
	switch {
	case !ok || c.outage != nil || slices.ContainsFunc(groups, func(g proxmox.HAGroup) bool { return g.Name == group }):
	case s.version.AtLeast(9, 0):
		c.fail(TopicVersion, fmt.Errorf("%w: Proxmox VE 9 has replaced HA groups with rules: leave HA.Group unset, and see HA.EnsureRule",
			proxmox.ErrUnsupported))
	case listed: // Proxmox checks the group of a resource that it changes, and not of one that it adds
		c.add(problem{
			topic: TopicSpec, err: missing(proxmox.ObjectHAGroup, "HA.Group: there is no group %q", group),
			warning: !c.s.status.HAManaged,
		})
	}
}

package provision

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision/internal/stored"
)

// ownTags returns the provisioner's tags for a VM with this mark. Without tags, those that it has stay, since taking
// one off needs the same permission as putting it on.
func (g *desired) ownTags(have *proxmox.VMConfig, m stored.Mark) []string {
	if !g.untagged {
		return m.Tags()
	}
	return slices.DeleteFunc(slices.Clone(have.Tags), func(tag string) bool { return !stored.IsOwnTag(tag) })
}

// checkTags holds each tag that is added or removed against the datacenter's policy.
func (c *vmCheck) checkTags(ctx context.Context) {
	if !c.changes("tags") || c.holds("/", "Sys.Modify") {
		return
	}
	policy, ok := c.tagPolicy(ctx)
	if !ok {
		return
	}
	var refused, unsure []string
	before, after := c.s.config.Tags, c.config.Tags
	for _, tag := range slices.Concat(before, after) {
		switch {
		case slices.Contains(before, tag) && slices.Contains(after, tag):
		case !policy.Allows(tag):
			refused = append(refused, tag)
		case policy.Mode == proxmox.TagsUnknown && !slices.Contains(policy.Allowed, tag):
			unsure = append(unsure, tag)
		}
	}
	if len(refused) > 0 {
		detail := &proxmox.Error{
			Message: fmt.Sprintf("the datacenter's tag policy does not let this caller add or remove %s: %s",
				strings.Join(refused, ", "), tagAdvice(refused)),
			ACLPath: "/", Privileges: []string{"Sys.Modify"}, NotRun: true,
		}
		c.add(problem{topic: TopicPrivilege, err: fmt.Errorf("%w: %w", proxmox.ErrPermission, detail), warning: c.permissions == nil})
	}
	// Where this owner's tag is in use, new tags have been allowed before.
	if len(unsure) > 0 && !slices.Contains(policy.Allowed, stored.OwnerTag.For(c.g.id.Owner)) {
		c.warn(TopicVM, "without Sys.Audit on /, only the write will show whether the datacenter's tag policy allows %s; if not, %s",
			strings.Join(unsure, ", "), tagAdvice(unsure))
	}
}

func tagAdvice(tags []string) string {
	if slices.ContainsFunc(tags, stored.IsOwnTag) {
		return "grant Sys.Modify on /, or give the provisioner WithoutTags"
	}
	return "grant Sys.Modify on /, or change Tags"
}

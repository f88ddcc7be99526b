package proxmoxtest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// TagPolicy holds the datacenter's options on tags. Its limits bind whoever lacks Sys.Modify on "/", for each tag that a
// config write adds or removes. Creating and cloning a VM are not checked, as before qemu-server 9.2.
type TagPolicy struct {
	// UserAllow says which tags may be used: "free" for any, "existing" for those in UserAllowList or on a VM that the
	// caller can see, "list" for those in UserAllowList, or "none". Empty means "free".
	UserAllow string
	// UserAllowList is the list of "existing" and "list".
	UserAllowList []string
	// Registered tags are never allowed.
	Registered []string
	// CaseSensitive keeps the case of tags, which are otherwise stored in lower case.
	CaseSensitive bool
}

func (c *Cluster) setTagPolicy(p TagPolicy) error {
	if !slices.Contains([]string{"", "free", "existing", "list", "none"}, p.UserAllow) {
		return fmt.Errorf("unknown Tags.UserAllow %q: use free, existing, list or none", p.UserAllow)
	}
	p.UserAllowList, p.Registered = slices.Clone(p.UserAllowList), slices.Clone(p.Registered)
	c.tags = p
	return nil
}

func (p TagPolicy) isFree() bool { return p.UserAllow == "" || p.UserAllow == "free" }

func optionRoutes() []route {
	return []route{{method: "GET", path: "/cluster/options", handle: (*Cluster).readOptions}}
}

// readOptions shows the limits on tags only with Sys.Audit. Without it, a free policy and "existing" look alike.
func (c *Cluster) readOptions(r *request) (any, error) {
	p, reply := c.tags, object{"allowed-tags": r.allowedTags()}
	if p.CaseSensitive {
		reply["tag-style"] = object{"case-sensitive": 1}
	}
	if !r.can("/", "Sys.Audit") {
		return reply, nil
	}
	reply["description"], reply["mac_prefix"] = "", "BC:24:11"
	access := object{}
	if p.UserAllow != "" {
		access["user-allow"] = p.UserAllow
	}
	if len(p.UserAllowList) > 0 {
		access["user-allow-list"] = p.UserAllowList
	}
	if len(access) > 0 {
		reply["user-tag-access"] = access
	}
	if len(p.Registered) > 0 {
		reply["registered-tags"] = p.Registered
	}
	return reply, nil
}

// allowedTags returns, sorted, the known tags that the caller may use.
func (w *worker) allowedTags() []string {
	p, privileged, tags := w.c.tags, w.can("/", "Sys.Modify"), []string{}
	if privileged || p.UserAllow != "none" {
		tags = append(tags, p.UserAllowList...)
	}
	if privileged || p.isFree() || p.UserAllow == "existing" {
		for _, v := range w.c.vms {
			if privileged || w.can(vmPath(v.id), "VM.Audit") {
				tags = append(tags, splitList(v.config["tags"])...)
			}
		}
	}
	tags = slices.DeleteFunc(tags, func(tag string) bool { return slices.Contains(p.Registered, tag) })
	if privileged {
		tags = append(tags, p.Registered...)
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

// checkTags checks each tag that the new list has more or less often than the old one, as it was spelt in the request.
func (p vmRights) checkTags(old, next string) error {
	if err := p.need("VM.Config.Options"); err != nil || p.can("/", "Sys.Modify") {
		return err
	}
	changes := map[string]int{}
	for _, tag := range splitList(old) {
		changes[tag]--
	}
	for _, tag := range splitList(next) {
		changes[tag]++
	}
	policy := p.c.tags
	var allowed []string
	if !policy.isFree() {
		allowed = p.allowedTags()
	}
	return addEach(slices.Sorted(maps.Keys(changes)), func(tag string) error {
		mayUse := (policy.isFree() || slices.Contains(allowed, tag)) && !slices.Contains(policy.Registered, tag)
		if changes[tag] != 0 && !mayUse {
			return deniedf("/, Sys.Modify for modifying tag '%s'", tag)
		}
		return nil
	})
}

// stored returns tags as a write stores them: sorted, each once, and in lower case unless case counts.
func (p TagPolicy) stored(list string) string {
	if !p.CaseSensitive {
		list = strings.ToLower(list)
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(splitList(list)))), ";")
}

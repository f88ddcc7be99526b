package proxmox

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// TagMode says which tags a caller without Sys.Modify on / may add to a guest, or remove from it.
type TagMode string

// The modes. In none of them may such a caller touch a registered tag.
const (
	TagsUnknown  TagMode = ""         // the caller lacks Sys.Audit on /, and is not told
	TagsFree     TagMode = "free"     // any tag; the default
	TagsList     TagMode = "list"     // those on the datacenter's list
	TagsExisting TagMode = "existing" // those on the list, or on a guest that the caller can see
	TagsNone     TagMode = "none"     // no tag
)

// TagPolicy is the datacenter's rule for tags.
type TagPolicy struct {
	// Mode says which tags a caller without Sys.Modify on / may set.
	Mode TagMode
	// Allowed are the tags that this caller may set, in any mode. Under [TagsFree] all others are allowed too.
	Allowed []string
	// Registered are the tags that need Sys.Modify on /. They are empty under [TagsUnknown].
	Registered []string
	// CaseSensitive says that Proxmox stores tags as they are sent. Otherwise it stores them in lower case.
	CaseSensitive bool
}

// TagPolicy returns the datacenter's rule for tags. It needs no privilege, but tells more with Sys.Audit on /.
func (s *ClusterService) TagPolicy(ctx context.Context) (TagPolicy, error) {
	reply, err := get[tagOptionsReply](ctx, s.c, pathOf("cluster", "options"), nil)
	if err != nil {
		return TagPolicy{}, err
	}
	text := func(tag flexString) string { return string(tag) }
	policy := TagPolicy{
		Mode: TagMode(reply.Access.Mode), CaseSensitive: bool(reply.Style.CaseSensitive),
		Allowed: convert(reply.Allowed, text), Registered: convert(reply.Registered, text),
	}
	if reply.MACPrefix != "" || policy.Registered != nil {
		policy.Mode = cmp.Or(policy.Mode, TagsFree)
	}
	return policy, nil
}

type tagOptionsReply struct {
	// MACPrefix always has a value, so it shows that the caller was given all options.
	MACPrefix  flexString   `json:"mac_prefix"`
	Allowed    []flexString `json:"allowed-tags"`
	Registered []flexString `json:"registered-tags"`
	Access     struct {
		Mode flexString `json:"user-allow"`
	} `json:"user-tag-access"`
	Style struct {
		CaseSensitive flexBool `json:"case-sensitive"`
	} `json:"tag-style"`
}

// Allows reports whether the caller, if it lacks Sys.Modify on /, may add the tag to a guest or remove it. Proxmox
// compares the tag as it is sent, before it changes the case. Under [TagsUnknown] the answer is true, and only a tag
// in Allowed is certain to pass.
func (p TagPolicy) Allows(tag string) bool {
	tag = strings.TrimSpace(tag)
	switch {
	case slices.Contains(p.Registered, tag), p.Mode == TagsNone:
		return false
	case p.Mode == TagsFree, p.Mode == TagsUnknown:
		return true
	}
	return slices.Contains(p.Allowed, tag)
}

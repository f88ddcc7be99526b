package stored

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// TagPrefix begins every tag of the provisioner's own.
const TagPrefix = "pvekit1-"

// TagKind says which label a tag holds. Tags are current in the cluster's listing, where names are not, so they find
// candidates. They prove nothing: a clone inherits them.
type TagKind string

// The kinds of tag.
const (
	OwnerTag TagKind = TagPrefix + "owner-"
	NameTag  TagKind = TagPrefix + "name-"
	GroupTag TagKind = TagPrefix + "group-"
	// The next two speak for a guest whose node is offline, since the listing still has its tags.
	AddressTag TagKind = TagPrefix + "address-"
	VolumeTag  TagKind = TagPrefix + "volume-"
)

// For writes each byte that a tag cannot hold as "_" and two hex digits, so that any label reads back.
func (k TagKind) For(label string) string {
	out := []byte(k)
	for _, c := range []byte(label) {
		if ('a' <= c && c <= 'z') || ('0' <= c && c <= '9') || c == '-' || c == '.' {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, "_%02x", c)
		}
	}
	return string(out)
}

// Label returns the label of the first tag of this kind, or "".
func (k TagKind) Label(tags []string) string {
	for _, t := range tags {
		if escaped, ok := strings.CutPrefix(t, string(k)); ok {
			label, _ := url.PathUnescape(strings.ReplaceAll(escaped, "_", "%")) // a damaged tag is no tag
			return label
		}
	}
	return ""
}

// TaggedIdentity is whose a guest's tags say that it is.
func TaggedIdentity(tags []string) Identity {
	return Identity{Owner: OwnerTag.Label(tags), Name: NameTag.Label(tags)}
}

// Tags returns the tags that go with the mark.
func (m Mark) Tags() []string {
	tags := []string{OwnerTag.For(m.Owner), NameTag.For(m.Name)}
	if m.Group != "" {
		tags = append(tags, GroupTag.For(m.Group))
	}
	if m.Address != "" && m.AddressClaimed == 0 {
		tags = append(tags, AddressTag.For(m.Address))
	}
	keys := slices.AppendSeq(m.Claims.Words(), maps.Values(m.Attached))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		tags = append(tags, VolumeTag.For(key))
	}
	return tags
}

// IsOwnTag reports a tag of the provisioner's.
func IsOwnTag(t string) bool { return strings.HasPrefix(Normalise(t), TagPrefix) }

// UserTags returns the tags that are not the provisioner's.
func UserTags(tags []string) []string { return slices.DeleteFunc(slices.Clone(tags), IsOwnTag) }

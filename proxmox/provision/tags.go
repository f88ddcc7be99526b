package provision

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Tags are a stored format. They are fresh in the cluster's listing, where names are not, so they find candidates.
// They prove nothing: a clone inherits them.
const (
	tagPrefix = "pvekit1-"
	ownerTag  = tagPrefix + "owner-"
	nameTag   = tagPrefix + "name-"
	groupTag  = tagPrefix + "group-"
)

// tag writes each byte that a tag cannot hold as "_" and two hex digits, so that any label reads back.
func tag(kind, label string) string {
	out := []byte(kind)
	for _, c := range []byte(label) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '.' {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, "_%02x", c)
		}
	}
	return string(out)
}

// tagLabel returns the label of the first tag of a kind, or "".
func tagLabel(tags []string, kind string) string {
	for _, t := range tags {
		if escaped, ok := strings.CutPrefix(t, kind); ok {
			label, _ := url.PathUnescape(strings.ReplaceAll(escaped, "_", "%")) // a spoilt tag is no tag
			return label
		}
	}
	return ""
}

func taggedIdentity(tags []string) identity {
	return identity{owner: tagLabel(tags, ownerTag), name: tagLabel(tags, nameTag)}
}

func (m mark) tags() []string {
	tags := []string{tag(ownerTag, m.owner), tag(nameTag, m.name)}
	if m.group != "" {
		tags = append(tags, tag(groupTag, m.group))
	}
	return tags
}

func isOwnTag(t string) bool { return strings.HasPrefix(normalise(t), tagPrefix) }

func userTags(tags []string) []string { return slices.DeleteFunc(slices.Clone(tags), isOwnTag) }

package cloudinit

import (
	"bytes"
	"errors"
	"fmt"
	"net/textproto"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// ErrCannotCombine marks custom user-data that [Combine] cannot join with a [Config].
var ErrCannotCombine = errors.New("cloudinit: cannot combine typed settings with this user-data")

// A merge type counts only on the later part, which is why ours come last. That also leaves the custom parts to merge
// among themselves as they would alone, whatever merge_how they carry.
const (
	mergeInFront = "list(prepend)+dict(no_replace,recurse_list)+str()"
	mergeDelete  = "list(prepend)+dict(no_replace,allow_delete)+str()"
)

// Combine returns user-data in which both c and custom take effect.
//
// Lists are joined, with the entries of c in front. The custom runcmd therefore ends the script and decides its result
// as it would alone. [Config.StopOnError] applies "set -e" to it too. Maps are merged, and where both sides set one
// value, the custom one wins.
//
// custom may be a cloud-config, a jinja template such as kubeadm's, a script, MIME, or any of them in gzip. Its text
// is not rewritten: the result is a MIME message that cloud-init merges in the guest. A byte-order mark, or a header
// below "---" or a comment, does no harm there. Ignition, Talos, and what cloud-init would still ignore give
// [ErrCannotCombine], joined with the errors of c.
//
// When c is empty the result is custom itself, whatever its format. When custom is empty it is that of [Config.Render].
func Combine(c Config, custom []byte) ([]byte, error) {
	ours, err := c.tree(true)
	if err == nil && len(ours) == 0 && len(custom) > 0 {
		return custom, nil
	}
	parts, theirs, customErr := readCustom(custom)
	if err != nil || customErr != nil {
		return nil, errors.Join(err, customErr)
	}
	if len(parts) == 0 {
		return withinLimit(ours.document(configHeader))
	}
	if slices.ContainsFunc(theirs, func(doc *yaml.Node) bool { return lookup(doc, "users") != nil }) {
		if ours, err = c.tree(false); err != nil {
			return nil, err
		}
	}
	empty, err := clashes(c, ours, theirs)
	if err != nil {
		return nil, err
	}
	if len(empty) > 0 {
		parts = append(parts, ownPart(empty, mergeDelete))
	}
	return withinLimit(writeMIME(append(parts, ownPart(ours, mergeInFront))))
}

func ownPart(m mapping, mergeType string) part {
	return part{media: mediaConfig, header: textproto.MIMEHeader{"Merge-Type": {mergeType}}, body: m.document(configHeader)}
}

func cannotCombine(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCannotCombine, fmt.Sprintf(format, args...))
}

// readCustom returns the parts of custom that say anything, and the cloud-configs among them that can be read here.
func readCustom(custom []byte) (parts []part, docs []*yaml.Node, err error) {
	all, err := splitCustom(custom)
	if err != nil {
		return nil, nil, err
	}
	var l linter // one for all parts, which share the limits
	for _, p := range all {
		p.body = bytes.TrimPrefix(p.body, []byte(byteOrderMark))
		doc := l.part(p)
		if l.dropped != nil {
			return nil, nil, cannotCombine("%s", l.dropped)
		}
		if doc != nil {
			docs = append(docs, doc)
		}
		// Newer releases of cloud-init end degraded over an empty part.
		if f := p.format(); f != formatEmpty && (f != formatConfig || doc != nil) {
			parts = append(parts, p)
		}
	}
	return parts, docs, nil
}

// lateHeader finds a header that an editor or a YAML linter has spaced out, or pushed below "---" or a comment.
var lateHeader = regexp.MustCompile(`(?i)^(\s*(---|#.*)\s*\n)*\s*#[\t ]*cloud-config[\t\r ]*\n`)

func splitCustom(custom []byte) ([]part, error) {
	data, err := gunzip(custom, maxUserDataBytes)
	if err != nil {
		return nil, cannotCombine("it %v", err)
	}
	if len(data) > maxUserDataBytes {
		return nil, cannotCombine("it " + tooLarge)
	}
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	p := part{media: mediaPlain, body: data}
	switch f := detect(data); f {
	case formatMIME:
		parts, err := readMIME(data)
		if err != nil {
			return nil, cannotCombine("it %v", err)
		}
		return parts, nil
	case formatIgnition, formatTalos, formatForeign:
		return nil, cannotCombine("it is %s; put the settings in it and leave the Config empty", f)
	case formatUnknown:
		if lateHeader.Match(window(data)) {
			p.media = mediaConfig // the label counts for cloud-init, so the header need not
			break
		}
		if findings := Lint(data); len(findings) > 0 {
			return nil, cannotCombine("%s", findings[0])
		}
		return nil, cannotCombine("it is %s", formatForeign)
	case formatConfig:
		p.media = mediaConfig
	case formatJinja, formatScript:
		if f == formatJinja {
			p.media = mediaJinja // labelled as a cloud-config, it would not be rendered
		}
		// Scripts run in order of name, and this one comes after "runcmd", which starts the guest agent.
		p.header = textproto.MIMEHeader{"Content-Disposition": {`attachment; filename="user-data"`}}
	}
	return []part{p}, nil
}

// clashes finds what would make cloud-init drop one side in silence. It returns the keys that the custom data leaves
// empty, as when every entry is commented out. They must be deleted first, since nothing can be merged into them.
func clashes(c Config, ours mapping, theirs []*yaml.Node) (empty mapping, err error) {
	for _, key := range []string{"merge_how", "merge_type"} {
		if ours.index(key) >= 0 {
			return nil, cannotCombine("Config.Extra sets %s, which Combine must choose; remove it", key)
		}
	}
	for _, doc := range theirs {
		if empty, err = shapeClashes(ours, doc, len(theirs) == 1); err != nil {
			return nil, err
		}
		if err := userClash(c.Users, doc); err != nil {
			return nil, err
		}
	}
	return empty, nil
}

// shapeClashes deletes an empty key only when mayDelete, because among several documents another may have filled it.
func shapeClashes(ours mapping, theirs *yaml.Node, mayDelete bool) (empty mapping, err error) {
	for _, e := range ours {
		value := lookup(theirs, e.key)
		inner, isMap := e.value.(mapping)
		_, isList := e.value.(sequence)
		switch {
		case value == nil || isTemplated(value):
		case typeOf(value) == typeNull && mayDelete:
			empty.set(e.key, literal("null"))
		case isMap && value.Kind == yaml.MappingNode:
			nested, err := shapeClashes(inner, value, mayDelete)
			if err != nil {
				return nil, err
			}
			empty.setMap(e.key, nested)
		case isMap:
			return nil, cannotCombine("line %d: %s is not a map, so the typed entries would be lost; make it one", value.Line, e.key)
		case isList && value.Kind != yaml.SequenceNode:
			return nil, cannotCombine("line %d: %s is not a list, so the typed entries would be lost; make it one", value.Line, e.key)
		}
	}
	return empty, nil
}

// userClash refuses an account with keys on both sides: of two entries for one name, only the first one's keys count.
func userClash(users []User, doc *yaml.Node) error {
	withKeys := map[string]bool{}
	for _, u := range users {
		withKeys[strings.TrimSpace(u.Name)] = len(u.SSHAuthorizedKeys) > 0
	}
	for _, user := range items(lookup(doc, "users")) {
		name := lookup(user, "name")
		if name != nil && withKeys[name.Value] &&
			(lookup(user, "ssh_authorized_keys") != nil || lookup(user, "ssh-authorized-keys") != nil) {
			return cannotCombine("line %d: the user %q has SSH keys here and in Config.Users, and these would be lost; "+
				"list them in one place", name.Line, name.Value)
		}
	}
	return nil
}

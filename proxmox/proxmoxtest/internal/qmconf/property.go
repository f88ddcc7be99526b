// Package qmconf is the simulator's knowledge of a VM's or container's configuration: which keys exist, what values they take
// and how the server reads and prints them. Its messages are the server's, since clients match on them.
package qmconf

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Props is a parsed property string such as "virtio,bridge=vmbr0".
type Props map[string]string

// On reports whether a key is true as Perl sees it: set, and neither empty nor "0".
func (p Props) On(key string) bool { return p[key] != "" && p[key] != "0" }

// Has reports whether a key is set.
func (p Props) Has(key string) bool {
	_, ok := p[key]
	return ok
}

// Keys returns the keys in byte order.
func (p Props) Keys() []string { return slices.Sorted(maps.Keys(p)) }

// grammar describes one kind of property string.
type grammar struct {
	main     string            // the key of the one part without "="
	required []string          // keys that must be present
	rules    map[string]rule   // the keys that are allowed
	aliases  map[string]string // other spellings of keys
	ignored  []string          // keys that are accepted and forgotten
	models   []string          // keys that stand for "model=KEY,macaddr=VALUE"
	lastWins bool              // an alias may overwrite its target
}

func (g grammar) parse(path, text string) (Props, error) {
	props := Props{}
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		if err := g.add(props, part); err != nil {
			return nil, die(err.Error())
		}
	}
	if problems := g.problems(path, props); problems != "" {
		return nil, errors.New("format error\n" + problems)
	}
	return props, nil
}

func (g grammar) add(props Props, part string) error {
	key, value, named := strings.Cut(part, "=")
	switch {
	case !named && g.main == "":
		return errors.New("value without key, but schema does not define a default key")
	case !named:
		key, value = g.main, part
	case key == "" || value == "" || strings.Contains(strings.TrimSuffix(value, "\n"), "\n"):
		return errors.New("missing key in comma-separated list property")
	case slices.Contains(g.ignored, key):
		return nil
	}
	if props.Has(key) {
		return fmt.Errorf("duplicate key in comma-separated list property: %s", key)
	}
	if slices.Contains(g.models, key) {
		if props.Has("model") {
			return errors.New("key alias 'model' is already defined")
		}
		props["model"], key = key, "macaddr"
	}
	if target, ok := g.aliases[key]; ok {
		key = target
	}
	if props.Has(key) && !g.lastWins {
		return fmt.Errorf("key '%s' is already defined (via alias)", key)
	}
	if g.rules[key].kind == Boolean {
		value = normalBool(value)
	}
	props[key] = value
	return nil
}

func (g grammar) problems(path string, props Props) string {
	var out strings.Builder
	for _, key := range g.required {
		if !props.Has(key) {
			fmt.Fprintf(&out, "%s.%s: property is missing and it is not optional\n", path, key)
		}
	}
	for _, key := range props.Keys() {
		problem := "property is not defined in schema and the schema does not allow additional properties"
		if r, ok := g.rules[key]; ok {
			problem = r.check(path+"."+key, props[key])
		}
		if problem != "" {
			fmt.Fprintf(&out, "%s.%s: %s\n", path, key, problem)
		}
	}
	return out.String()
}

// Print writes first, unless it is empty, and then every key but the skipped ones in byte order.
func (p Props) Print(first string, skip ...string) string {
	var parts []string
	if first != "" {
		parts = append(parts, first)
	}
	for _, key := range p.Keys() {
		if !slices.Contains(skip, key) {
			parts = append(parts, key+"="+p[key])
		}
	}
	return strings.Join(parts, ",")
}

// Split cuts a list at commas, semicolons and white space.
func Split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(",; \t\r\n\x00", r) })
}

func normalBool(value string) string {
	switch strings.ToLower(value) {
	case "1", "on", "yes", "true":
		return "1"
	case "0", "off", "no", "false":
		return "0"
	}
	return value
}

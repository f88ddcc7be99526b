package proxmox

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pvekit/pvekit/internal/propstr"
)

// property ties a Go field to a config key, or to one option within a key's value. Empty text stands for absent.
type property struct {
	key string
	// parse sets the field. Text that the field cannot hold leaves it zero.
	parse func(text string)
	// format returns base itself while the field still says what base says. That is what keeps a config lossless.
	format func(base string) (string, error)
}

func scalarProperty[T any](key string, field *T, decode func(string) T, encode func(T) string) property {
	return property{
		key:   key,
		parse: func(text string) { *field = decode(text) },
		format: func(base string) (string, error) {
			if text := encode(*field); text != encode(decode(base)) {
				return text, nil
			}
			return base, nil
		},
	}
}

// checked makes p refuse to format while check fails.
func (p property) checked(check func() error) property {
	format := p.format
	p.format = func(base string) (string, error) {
		if err := check(); err != nil {
			return "", err
		}
		return format(base)
	}
	return p
}

func tidiedProperty[T ~string](key string, field *T, tidy func(string) string) property {
	return scalarProperty(key, field, func(s string) T { return T(s) }, func(v T) string { return tidy(string(v)) })
}

func textProperty[T ~string](key string, field *T) property {
	return tidiedProperty(key, field, strings.TrimSpace)
}

// wordProperty is one of a set of words that Proxmox spells in lower case.
func wordProperty[T ~string](key string, field *T) property {
	return tidiedProperty(key, field, lowerWord)
}

func lowerWord(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func intProperty(key string, field *int) property {
	return scalarProperty(key, field, intOrZero, intText)
}

func intOrZero(text string) int {
	if n, err := strconv.Atoi(text); err == nil {
		return n
	}
	return 0
}

func intText(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func decimalProperty(key string, field *float64) property {
	decode := func(text string) float64 {
		if f, err := strconv.ParseFloat(text, 64); err == nil {
			return f
		}
		return 0
	}
	return scalarProperty(key, field, decode, func(f float64) string {
		if f == 0 {
			return ""
		}
		return strconv.FormatFloat(f, 'f', -1, 64)
	})
}

func pointerProperty[T any](key string, field **T, decode func(string) (T, bool), encode func(T) string) property {
	return scalarProperty(key, field, func(text string) *T {
		if value, ok := decode(text); ok {
			return &value
		}
		return nil
	}, func(value *T) string {
		if value == nil {
			return ""
		}
		return encode(*value)
	})
}

// countProperty is an integer for which 0 is a value.
func countProperty(key string, field **int) property {
	return pointerProperty(key, field, func(text string) (int, bool) {
		n, err := strconv.Atoi(text)
		return n, err == nil
	}, strconv.Itoa)
}

func flagProperty(key string, field **bool) property {
	return pointerProperty(key, field, propstr.Bool, flagText)
}

func flagText(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

// switchProperty is a boolean that is absent when off.
func switchProperty(key string, field *bool) property {
	decode := func(text string) bool {
		on, _ := propstr.Bool(text)
		return on
	}
	return scalarProperty(key, field, decode, func(on bool) string { return strings.TrimSuffix(flagText(on), "0") })
}

func listProperty(key string, field *[]string, separator string) property {
	encode := func(items []string) string { return strings.Join(splitList(strings.Join(items, ";")), separator) }
	return scalarProperty(key, field, splitList[string], encode).checked(func() error {
		if i := slices.IndexFunc(*field, func(item string) bool { return len(splitList(item)) > 1 }); i >= 0 {
			return fmt.Errorf("%q would become several entries: leave out blanks, commas and semicolons", (*field)[i])
		}
		return nil
	})
}

// compoundProperty is a key whose value is a property string. It rewrites only the options whose fields changed.
func compoundProperty(key string, options func() []property) property {
	return grammarOf(key).property(key, options)
}

func (g grammar) property(key string, options func() []property) property {
	parse := func(text string) {
		text = g.expanded(text)
		for _, option := range options() {
			option.parse(g.get(text, option.key))
		}
	}
	format := func(base string) (string, error) {
		before := g.expanded(base)
		text := before
		for _, option := range options() {
			old := g.get(before, option.key)
			value, err := option.format(old)
			if err == nil && value != old && (value != "" || !slices.Contains(g.sticky, option.key)) {
				text, err = g.set(text, option.key, value)
			}
			if err != nil {
				return "", err
			}
		}
		if text == before && base != "" {
			return base, nil
		}
		return g.compacted(text), nil
	}
	return property{key: key, parse: parse, format: format}
}

// grammar is what sets one kind of property string apart from the others.
type grammar struct {
	defaultKey string
	sticky     []string            // options that stay unless they are replaced
	expand     func(string) string // resolves aliases, so that each option has one name
	compact    func(string) string // gives the form that every version of Proxmox takes
}

var grammars = map[string]grammar{
	"agent":   {defaultKey: "enabled", expand: expandAgent, compact: compactAgent},
	"boot":    {defaultKey: "legacy", compact: compactBoot},
	"net":     {defaultKey: "model", sticky: []string{"model", "macaddr"}, expand: expandNIC, compact: compactNIC},
	"smbios":  {sticky: []string{"uuid"}, expand: expandSMBIOS, compact: compactSMBIOS},
	"cpu":     {defaultKey: "cputype"},
	"memory":  {defaultKey: "current"},
	"machine": {defaultKey: "type"},
	"vga":     {defaultKey: "type"},
	"hostpci": {defaultKey: "host"},
	"usb":     {defaultKey: "host"},
}

func grammarOf(key string) grammar {
	prefix, _ := splitDeviceKey(key)
	return grammars[prefix]
}

func (g grammar) get(text, option string) string {
	value, _ := propstr.Get(text, option, g.defaultKey)
	return value
}

func (g grammar) set(text, option, value string) (string, error) {
	if value == "" {
		return propstr.Delete(text, option, g.defaultKey), nil
	}
	return propstr.Set(text, option, value, g.defaultKey)
}

func (g grammar) expanded(text string) string {
	if g.expand == nil {
		return text
	}
	return g.expand(text)
}

func (g grammar) compacted(text string) string {
	if g.compact == nil {
		return text
	}
	return g.compact(text)
}

// inherit adds the sticky options of old that value lacks. Only the UUID outlives the removal of its key.
func (g grammar) inherit(old, value string) string {
	if value == "" && !slices.Contains(g.sticky, "uuid") {
		return ""
	}
	old, before := g.expanded(old), g.expanded(value)
	text := before
	for _, option := range g.sticky {
		if kept := g.get(old, option); kept != "" && g.get(text, option) == "" {
			if with, err := g.set(text, option, kept); err == nil {
				text = with
			}
		}
	}
	if text == before {
		return value
	}
	return g.compacted(text)
}

// rewriteOptions passes each part of a property string through edit, which returns the part's new text.
func rewriteOptions(text string, edit func(key, value string) string) string {
	var parts []string
	for key, value := range propstr.All(text) {
		parts = append(parts, edit(key, value))
	}
	return strings.Join(parts, ",")
}

func optionText(key, value string) string {
	if key == "" {
		return value
	}
	return key + "=" + value
}

// compactBoot drops the old-style letters once there is an order, as Proxmox does.
func compactBoot(text string) string {
	if order, ok := propstr.Get(text, "order", "legacy"); ok {
		return "order=" + order
	}
	return text
}

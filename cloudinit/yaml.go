package cloudinit

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// This file writes YAML. Go's YAML libraries write some strings that cloud-init's YAML 1.1 reader refuses or retypes,
// and their layout may change between releases. Here every string is double-quoted and the output is ASCII.

// node is a text, literal, sequence or mapping.
type node interface {
	// appendTo writes what follows "key:" or "-", through the end of its last line.
	appendTo(b []byte, indent int) []byte
}

type (
	text     string
	literal  string // a number, boolean or null, written bare
	sequence []node
	mapping  []entry
)

type entry struct {
	key   string
	value node
}

func (t text) appendTo(b []byte, _ int) []byte {
	// Each of Go's escapes means the same in YAML, given valid UTF-8.
	return append(strconv.AppendQuoteToASCII(append(b, ' '), string(t)), '\n')
}

func (l literal) appendTo(b []byte, _ int) []byte {
	return append(append(append(b, ' '), l...), '\n')
}

func (s sequence) appendTo(b []byte, indent int) []byte {
	if len(s) == 0 {
		return append(b, " []\n"...)
	}
	b = append(b, '\n')
	for _, item := range s {
		b = append(appendIndent(b, indent), '-')
		if m, ok := item.(mapping); ok && len(m) > 0 {
			b = m[0].appendTo(append(b, ' '), indent+2)
			b = m[1:].appendEntries(b, indent+2)
		} else {
			b = item.appendTo(b, indent+2)
		}
	}
	return b
}

func (m mapping) appendTo(b []byte, indent int) []byte {
	if len(m) == 0 {
		return append(b, " {}\n"...)
	}
	return m.appendEntries(append(b, '\n'), indent)
}

func (m mapping) appendEntries(b []byte, indent int) []byte {
	for _, e := range m {
		b = e.appendTo(appendIndent(b, indent), indent)
	}
	return b
}

var bareKey = regexp.MustCompile(`^[a-z][a-z0-9_-]{1,63}$`)

// maxSimpleKey is how far a YAML reader looks ahead for a key's colon. A longer key needs the "? key" form.
const maxSimpleKey = 1024

func (e entry) appendTo(b []byte, indent int) []byte {
	key := e.key
	if !bareKey.MatchString(key) || wordType(key) != typeText {
		key = strconv.QuoteToASCII(key)
	}
	if len(key) >= maxSimpleKey {
		key = "? " + key + "\n" + strings.Repeat(" ", indent)
	}
	return e.value.appendTo(append(append(b, key...), ':'), indent+2)
}

func appendIndent(b []byte, indent int) []byte {
	for range indent {
		b = append(b, ' ')
	}
	return b
}

// document writes m as a whole file.
func (m mapping) document(header string) []byte {
	b := append(make([]byte, 0, 1024), header...)
	if len(m) == 0 {
		return append(b, "{}\n"...)
	}
	return m.appendEntries(b, 0)
}

// validUTF8 reports whether YAML can hold every string in n.
func validUTF8(n node) bool {
	switch n := n.(type) {
	case text:
		return utf8.ValidString(string(n))
	case sequence:
		return !slices.ContainsFunc(n, func(item node) bool { return !validUTF8(item) })
	case mapping:
		return !slices.ContainsFunc(n, func(e entry) bool { return !utf8.ValidString(e.key) || !validUTF8(e.value) })
	}
	return true
}

func (m mapping) index(key string) int {
	return slices.IndexFunc(m, func(e entry) bool { return e.key == key })
}

func (m *mapping) set(key string, value node) { *m = append(*m, entry{key, value}) }

// The setters below leave out an unset value.

func (m *mapping) setText(key, value string) {
	if value != "" {
		m.set(key, text(value))
	}
}

func (m *mapping) setNumber(key string, value int64) {
	if value != 0 {
		m.set(key, literal(strconv.FormatInt(value, 10)))
	}
}

func (m *mapping) setTrue(key string, value bool) {
	if value {
		m.set(key, literal("true"))
	}
}

func (m *mapping) setBool(key string, value *bool) {
	if value != nil {
		m.set(key, literal(strconv.FormatBool(*value)))
	}
}

func (m *mapping) setList(key string, value sequence) {
	if len(value) > 0 {
		m.set(key, value)
	}
}

func (m *mapping) setMap(key string, value mapping) {
	if len(value) > 0 {
		m.set(key, value)
	}
}

func texts(values []string) sequence {
	s := make(sequence, len(values))
	for i, v := range values {
		s[i] = text(v)
	}
	return s
}

// Package propstr reads and edits Proxmox's property strings, such as "local:vm-100-disk-0,size=8G", without loss.
//
// Parts are split at commas, and key from value at the first "=". There is no quoting, nothing is trimmed, and keys
// are case-sensitive. A part without "=" is the value of the format's default key. An edit leaves every part that it
// does not name as it was, byte for byte.
package propstr

import (
	"fmt"
	"iter"
	"strings"
	"unicode"
)

// All yields the keys and values of s in order, skipping blank parts. A part without a key comes with the key "".
func All(s string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for part := range strings.SplitSeq(s, ",") {
			if !blank(part) && !yield(split(part)) {
				return
			}
		}
	}
}

// Get returns the first value of key. defaultKey names the part that has no key, and is "" if the format has none.
func Get(s, key, defaultKey string) (string, bool) {
	start, end, ok := find(s, key, defaultKey)
	if !ok {
		return "", false
	}
	_, value := split(s[start:end])
	return value, true
}

// Set gives key a value: in place if s has the key, in front if it is the default key, and otherwise at the end.
// It refuses a key or value that would not be read back as the same text. The error does not quote the value.
func Set(s, key, value, defaultKey string) (string, error) {
	if !isText(key) || strings.Contains(key, "=") {
		return "", fmt.Errorf("%q cannot be the name of a property", key)
	}
	if !isText(value) {
		return "", fmt.Errorf("the value of %s must not be blank, or hold a comma or a control character", key)
	}
	start, end, found := find(s, key, defaultKey)
	name, equals := key, "="
	if key == defaultKey && !strings.Contains(value, "=") && !strings.Contains(s[start:end], "=") {
		name, equals = "", ""
	}
	switch {
	case found:
		return s[:start] + name + equals + value + Delete(s[end:], key, defaultKey), nil
	case blank(s):
		return name + equals + value, nil
	case key == defaultKey:
		return name + equals + value + "," + s, nil
	}
	return s + "," + name + equals + value, nil
}

// Delete removes every part that sets key.
func Delete(s, key, defaultKey string) string {
	if _, _, ok := find(s, key, defaultKey); !ok {
		return s
	}
	var kept strings.Builder
	kept.Grow(len(s))
	separator := ""
	for part := range strings.SplitSeq(s, ",") {
		if !sets(part, key, defaultKey) {
			kept.WriteString(separator)
			kept.WriteString(part)
			separator = ","
		}
	}
	return kept.String()
}

// Bool reads a boolean as Proxmox does: 1, on, yes or true, and 0, off, no or false, in any case.
func Bool(text string) (value, ok bool) {
	for i, word := range [...]string{"0", "1", "off", "on", "no", "yes", "false", "true"} {
		if len(text) == len(word) && strings.EqualFold(text, word) {
			return i%2 == 1, true
		}
	}
	return false, false
}

// find returns the bounds of the first part that sets key.
func find(s, key, defaultKey string) (start, end int, ok bool) {
	for part := range strings.SplitSeq(s, ",") {
		if sets(part, key, defaultKey) {
			return start, start + len(part), true
		}
		start += len(part) + 1
	}
	return 0, 0, false
}

func sets(part, key, defaultKey string) bool {
	name, _ := split(part)
	return name == key && key != "" || name == "" && key == defaultKey && !blank(part)
}

func split(part string) (key, value string) {
	if i := strings.IndexByte(part, '='); i > 0 {
		return part[:i], part[i+1:]
	}
	return "", part
}

func blank(s string) bool { return strings.TrimSpace(s) == "" }

func isText(s string) bool {
	return !blank(s) && !strings.ContainsFunc(s, func(r rune) bool { return r == ',' || unicode.IsControl(r) })
}

// List splits as the server does: at commas, semicolons, blanks and NULs. An empty list is nil.
func List(list string) []string {
	items := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' || r <= ' ' })
	if len(items) == 0 {
		return nil
	}
	return items
}

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func (m *method) comment() []string {
	paragraphs := []string{strings.TrimSpace(fmt.Sprintf("%s calls %s. %s", m.Name, unbroken(m.key), m.Note))}
	if m.Prefer != "" {
		paragraphs = append(paragraphs, fmt.Sprintf("Prefer [proxmox.%s], which is safer.", m.Prefer))
	}
	privileges := "Privileges: " + m.privileges[0] + "."
	if len(slices.Compact(slices.Clone(m.privileges))) > 1 {
		var each []string
		for i, version := range m.versions {
			each = append(each, fmt.Sprintf("Privileges in %s: %s.", version, m.privileges[i]))
		}
		privileges = strings.Join(each, " ")
	}
	return append(paragraphs, privileges, "Proxmox VE "+sentenceList(m.versions)+".")
}

// users returns links to the methods and fields that have a type.
func (a *area) users(name string) (methods, fields []string) {
	for _, m := range a.methods {
		_, result := splitType(m.result)
		if result == name || slices.ContainsFunc(m.parameters(), func(arg argument) bool { return arg.goType == name }) {
			methods = append(methods, "[Client."+m.Name+"]")
		}
	}
	for _, owner := range sortedKeys(a.structs) {
		for _, member := range sortedKeys(a.structs[owner].fields) {
			f := a.structs[owner].fields[member]
			if _, base := splitType(f.goType); base == name {
				fields = append(fields, "["+owner+"."+f.goName+"]")
			}
		}
	}
	return methods, fields
}

func someOf(links []string) string {
	const most = 3
	if len(links) > most+1 {
		links = append(links[:most], "others")
	}
	return sentenceList(links)
}

func (a *area) structComment(s *structType) string {
	methods, fields := a.users(s.name)
	switch {
	case s.options:
		return fmt.Sprintf("%s holds the parameters of %s. A field that is unset is not sent.", s.name, someOf(methods))
	case len(methods) > 0:
		return fmt.Sprintf("%s is returned by %s.", s.name, someOf(methods))
	default:
		return fmt.Sprintf("%s is the type of %s.", s.name, someOf(fields))
	}
}

func (a *area) enumComment(e *enumType) string {
	methods, fields := a.users(e.name)
	return fmt.Sprintf("%s is a value for %s. Values without a constant are sent and returned as they are.",
		e.name, someOf(append(methods, fields...)))
}

// meaning returns the overlay's words for a field, or "".
func (a *area) meaning(s *structType, f *field) string {
	typed := f.goName + "." + f.kind
	return cmp.Or(a.spec.Comments[s.name+"."+f.goName], a.spec.Comments[typed], a.spec.Comments[f.goName],
		a.common.Comments[typed], a.common.Comments[f.goName])
}

func (a *area) fieldComment(s *structType, f *field) string {
	n := f.newest()
	var sentences []string
	add := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)+".") }
	if f.required {
		add("Required")
	}
	add("%s", cmp.Or(a.meaning(s, f), "Proxmox's "+strconv.Quote(f.name)))
	if prefix, ok := strings.CutSuffix(f.name, familySuffix); ok {
		add("The key 0 is %s0", prefix)
	}
	if keys := sortedKeys(n.members()); len(keys) > 0 && f.kind == "string" && s.options {
		add("A property string, with the keys %s", strings.Join(keys, ", "))
	}
	if limits := describeLimits(n); limits != "" && s.options {
		add("%s", limits)
	}
	switch value := describeDefault(n); {
	case f.narrows:
		add("Nil means all of them, and an empty value is refused")
	case value != "" && s.options:
		add("Default: %s", value)
	case value != "" && strings.HasPrefix(f.goType, "*"):
		add("Nil if it is not set; the default is %s", value)
	case !s.options && strings.HasPrefix(f.goType, "*"):
		add("Nil if it is not set")
	case f.goType == "*string":
		add("Empty text clears it")
	}
	if other := s.fields[string(n.Requires)]; other != nil && s.options {
		add("It needs %s", other.goName)
	}
	if len(f.versions) < len(s.versions) {
		add("Only in %s", sentenceList(f.versions))
	}
	return strings.Join(sentences, " ")
}

func isNumber[S ~string](text S) bool {
	_, err := strconv.ParseFloat(string(text), 64)
	return err == nil
}

func describeLimits(n *node) string {
	switch {
	case isNumber(n.Minimum) && isNumber(n.Maximum):
		return fmt.Sprintf("From %s to %s", n.Minimum, n.Maximum)
	case isNumber(n.Minimum) && n.Minimum != "0":
		return fmt.Sprintf("At least %s", n.Minimum)
	case isNumber(n.Maximum):
		return fmt.Sprintf("At most %s", n.Maximum)
	case n.MaxLength > 0:
		return fmt.Sprintf("At most %d characters", n.MaxLength)
	}
	return ""
}

// describeDefault gives only a number or a value of the enum, since other defaults may be prose.
func describeDefault(n *node) string {
	switch {
	case n.Type == "boolean":
		return map[string]string{"0": "false", "1": "true"}[string(n.Default)]
	case n.Default != "" && slices.Contains(n.Enum, n.Default):
		return strconv.Quote(string(n.Default))
	case isNumber(n.Default):
		return string(n.Default)
	}
	return ""
}

// noBreak stands for a blank at which a comment is not wrapped, so that a search for an operation finds it.
const noBreak = "\x00"

func unbroken(text string) string { return strings.ReplaceAll(text, " ", noBreak) }

// comment returns paragraphs as the lines of a Go comment.
func comment(paragraphs ...string) string {
	const width = 116
	var lines []string
	for i, paragraph := range paragraphs {
		if i > 0 {
			lines = append(lines, "//")
		}
		line := "//"
		for word := range strings.FieldsSeq(paragraph) {
			if len(line)+1+len(word) > width && line != "//" {
				lines = append(lines, line)
				line = "//"
			}
			line += " " + word
		}
		lines = append(lines, line)
	}
	return strings.ReplaceAll(strings.Join(lines, "\n"), noBreak, " ") + "\n"
}

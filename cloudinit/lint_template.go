package cloudinit

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v3"
)

// placeholder stands where a template's expression was. Nothing is known of a value that holds it.
const placeholder = "JINJA_VALUE"

// template checks a jinja template as far as can be done without the guest's variables.
func (l *linter) template(data []byte) *yaml.Node {
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	if !strings.EqualFold(strings.TrimRight(string(first), " \t\r"), jinjaHeader) {
		l.drop(1, "the template's header is not exactly the first line"+soDropped,
			useJinjaHeader+", and end lines with LF or CRLF")
		return nil
	}
	masked, statements, unclosed := maskJinja(rest)
	masked = append([]byte("\n"), masked...)
	if unclosed {
		if !statements { // one of them may be raw, inside which nothing needs closing
			l.drop(lineAt(masked, len(masked)), "a {{, {% or {# is never closed"+soDropped,
				"close it, or put text such as the shell's ${#name} between {% raw %} and {% endraw %}")
		}
		return nil
	}
	switch f := detect(masked); {
	case f == formatConfig && statements:
		// Branches and loops decide what the YAML is, so a fault in this reading of it proves nothing.
		trial := linter{entries: l.entries}
		if trial.parse(masked) == nil || trial.dropped != nil {
			l.hasRoomFor(masked)
			return nil
		}
		l.branches = true
		defer func() { l.branches = false }()
		return l.cloudConfig(masked)
	case f == formatConfig:
		return l.cloudConfig(masked)
	case f == formatUnknown && !statements && !bytes.HasPrefix(bytes.TrimSpace(masked), []byte(placeholder)):
		l.drop(2, "the template does not say what it renders to"+soDropped,
			`make the second line exactly "#cloud-config", or "#!/bin/sh" for a script`)
	}
	return nil
}

// maskJinja replaces expressions with the placeholder and removes statements and comments. Lines keep their numbers.
// It stops before a tag that is never closed.
func maskJinja(data []byte) (masked []byte, statements, unclosed bool) {
	for {
		at := bytes.IndexByte(data, '{')
		if at < 0 || at == len(data)-1 {
			return append(masked, data...), statements, false
		}
		kind := strings.IndexByte("{%#", data[at+1])
		if kind < 0 {
			masked, data = append(masked, data[:at+1]...), data[at+1:]
			continue
		}
		inside, rest, closed := bytes.Cut(data[at+2:], []byte{"}%#"[kind], '}'})
		masked = append(masked, data[:at]...)
		if !closed {
			return masked, statements, true
		}
		if kind == 0 {
			masked = append(masked, placeholder...)
		}
		breaks := bytes.Count(inside, []byte("\n"))
		// An expression over several lines, or alone on one, may well write YAML of its own.
		statements = statements || kind == 1 || kind == 0 && (breaks > 0 || opensLine(masked[:len(masked)-len(placeholder)]))
		masked, data = append(masked, bytes.Repeat([]byte("\n"), breaks)...), rest
	}
}

func opensLine(before []byte) bool {
	before = bytes.TrimRight(before, " ")
	return len(before) == 0 || before[len(before)-1] == '\n'
}

func isTemplated(n *yaml.Node) bool { return strings.Contains(n.Value, placeholder) }

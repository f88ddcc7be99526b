package cloudinit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// This file finds what makes cloud-init's YAML reader give up on a document, or read another than was meant.

const (
	soDropped = ", so cloud-init ignores everything"
	quoteIt   = "put the value in quotes"

	nodeWeight  = 8
	maxExpanded = 8 * maxUserDataBytes
)

var (
	errorLine      = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor  = regexp.MustCompile(`unknown anchor '(.*)' referenced`)
	lookalikeBlank = regexp.MustCompile(`(?m)^( *|[ -]*[\w-]+:| *-)[\t\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}]`)
	safeName       = regexp.MustCompile(`^[A-Za-z][A-Za-z_ -]{0,38}[0-9]?$`)
)

// parse returns the top-level map, or nil when the document is empty or too broken to go through.
func (l *linter) parse(data []byte) *yaml.Node {
	if !l.readableText(data) || !l.hasRoomFor(data) {
		return nil
	}
	data = jsonEscape.ReplaceAllFunc(data, withoutJSONEscape)
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var doc, second yaml.Node
	err := decoder.Decode(&doc)
	if err == nil {
		if err = decoder.Decode(&second); err == nil {
			l.drop(second.Line, "a second YAML document starts here"+soDropped, `remove the "---"`)
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		l.syntaxError(data, err)
		return nil
	}
	if len(doc.Content) == 0 || typeOf(doc.Content[0]) == typeNull {
		return nil
	}
	root := doc.Content[0]
	if _, ok := l.measure(root, 1, map[*yaml.Node]extentOf{}); !ok {
		return nil
	}
	if root.Kind != yaml.MappingNode {
		l.drop(root.Line, "the document is not a map of keys"+soDropped, `write "key: value", with a blank after the colon`)
		return nil
	}
	l.tabs(data, root)
	l.walk(root, map[string]bool{})
	return root
}

// hasRoomFor counts a document's entries towards the limit.
func (l *linter) hasRoomFor(data []byte) bool {
	entries, tooDeepLine := countEntries(data, maxEntries-l.entries)
	if tooDeepLine > 0 {
		l.drop(tooDeepLine, "the YAML "+tooDeep, "flatten it")
		return false
	}
	l.entries += entries
	if l.entries > maxEntries {
		l.drop(0, "the YAML "+tooManyEntries, "put long lists in a file, with write_files")
	}
	return l.entries <= maxEntries
}

// jsonEscape finds what JSON encoders write and cloud-init reads, but Go's reader refuses: \/ and surrogate pairs.
var jsonEscape = regexp.MustCompile(`\\(\\|/|u[dD][89a-fA-F])`)

func withoutJSONEscape(escape []byte) []byte {
	switch escape[1] {
	case '/':
		return escape[1:]
	case 'u':
		return []byte(`\ue0`)
	}
	return escape
}

func (l *linter) readableText(data []byte) bool {
	for at := 0; at < len(data); {
		r, size := utf8.DecodeRune(data[at:])
		if r == utf8.RuneError && size == 1 {
			l.drop(lineAt(data, at), "the text is not valid UTF-8"+soDropped, "save the file as UTF-8")
			return false
		}
		if unicode.IsControl(r) && !strings.ContainsRune("\t\n\r\u0085", r) {
			l.drop(lineAt(data, at), "the line holds a control character"+soDropped, "remove it")
			return false
		}
		at += size
	}
	return true
}

func (l *linter) syntaxError(data []byte, err error) {
	// The only message of the library that quotes the input, and a password that starts with * leads to it.
	if m := unknownAnchor.FindStringSubmatch(err.Error()); m != nil {
		l.drop(lineAt(data, bytes.Index(data, []byte("*"+m[1]))), "a value that starts with * is read as an alias"+soDropped, quoteIt)
		return
	}
	line, reason := 0, "unreadable"
	if m := errorLine.FindStringSubmatch(err.Error()); m != nil {
		line, _ = strconv.Atoi(m[1])
		reason = m[2]
	}
	if strings.Contains(reason, "exceeded max depth") {
		l.drop(line, "the YAML "+tooDeep, "flatten it")
		return
	}
	suggestion := "check the indentation and quotes from here on"
	if at := lookalikeBlank.FindIndex(data); at != nil {
		suggestion = fmt.Sprintf("line %d has a tab, a no-break space or an invisible character where YAML needs a space",
			lineAt(data, at[0]))
	}
	l.drop(line, "the YAML is broken ("+reason+")"+soDropped, suggestion)
}

// extentOf is the size and height of a value with its aliases expanded.
type extentOf struct{ size, height int }

// measure holds a document to the limits. It visits each node once, however often an alias repeats it.
func (l *linter) measure(n *yaml.Node, depth int, anchored map[*yaml.Node]extentOf) (extentOf, bool) {
	e := extentOf{size: nodeWeight + len(n.Value)}
	if n.Kind == yaml.AliasNode {
		var finished bool
		if e, finished = anchored[n.Alias]; !finished {
			l.drop(n.Line, "an alias refers to a value that holds it", "write the value out")
			return e, false
		}
	}
	if depth+e.height > maxDepth+1 {
		l.drop(n.Line, "the YAML "+tooDeep, "flatten it")
		return e, false
	}
	for _, child := range n.Content {
		c, ok := l.measure(child, depth+1, anchored)
		if !ok {
			return e, false
		}
		e = extentOf{e.size + c.size, max(e.height, c.height+1)}
		if e.size > maxExpanded {
			l.drop(child.Line, "aliases expand the YAML beyond the limit of 32 MiB", "use fewer aliases")
			return e, false
		}
	}
	if n.Anchor != "" {
		anchored[n] = e
	}
	return e, true
}

// tabs finds those outside quotes, blocks and comments. Go's reader takes them for blanks, and cloud-init's fails.
func (l *linter) tabs(data []byte, root *yaml.Node) {
	if !bytes.Contains(data, []byte("\t")) {
		return
	}
	nodes := flatten(root, nil)
	var last *yaml.Node // the last node that starts before the tab
	i := -1
	for line := range strings.SplitSeq(lineBreaks.Replace(string(data)), "\n") {
		i++
		before, _, found := strings.Cut(line, "\t")
		column := utf8.RuneCountInString(before) + 1
		for len(nodes) > 0 && (nodes[0].Line <= i || nodes[0].Line == i+1 && nodes[0].Column < column) {
			last, nodes = nodes[0], nodes[1:]
		}
		if found && !strings.Contains(before, "#") && !mayHoldTab(last, i+1, before) {
			l.drop(i+1, "the line holds a tab outside quotes"+soDropped, "use spaces")
		}
	}
}

func mayHoldTab(n *yaml.Node, line int, before string) bool {
	switch {
	case n == nil:
		return false
	case n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		return line > n.Line
	case n.Style&yaml.SingleQuotedStyle != 0:
		return line > n.Line || !strings.HasSuffix(before, "'") || strings.Contains(n.Value, "\t")
	case n.Style&yaml.DoubleQuotedStyle != 0:
		return line > n.Line || !strings.HasSuffix(before, `"`) || strings.Contains(n.Value, "\t")
	}
	return false
}

func flatten(n *yaml.Node, into []*yaml.Node) []*yaml.Node {
	into = append(into, n)
	for _, child := range n.Content {
		into = flatten(child, into)
	}
	return into
}

// walk checks what is wrong wherever it stands.
func (l *linter) walk(n *yaml.Node, anchors map[string]bool) {
	if n.Anchor != "" {
		if anchors[n.Anchor] {
			l.drop(n.Line, "an anchor's name is used twice"+soDropped, "rename one")
		}
		anchors[n.Anchor] = true
	}
	if n.Style&yaml.TaggedStyle != 0 && !slices.Contains(strings.Fields(standardTags), n.Tag) {
		l.drop(n.Line, "a value that starts with ! is read as an unknown tag"+soDropped, quoteIt)
	}
	if n.Kind == yaml.MappingNode {
		l.mapKeys(n)
	}
	for i, child := range n.Content {
		if isKey := n.Kind == yaml.MappingNode && i%2 == 0; !isKey && typeOf(child) == typeUnreadable {
			l.drop(child.Line, "YAML 1.1 takes the value for an impossible date or an operator"+soDropped, quoteIt)
		}
		l.walk(child, anchors)
	}
}

const standardTags = "!!str !!binary !!int !!float !!bool !!null !!map !!seq !!set !!omap !!pairs !!timestamp !!merge"

func (l *linter) mapKeys(n *yaml.Node) {
	seen := make(map[string]int, len(n.Content)/2)
	for key, value := range pairs(n) {
		if key.Value == "<<" && key.Style == 0 && !l.repeated(value, "as merged") && !mergeable(value) {
			l.drop(key.Line, "<< is followed by something other than maps"+soDropped, "give it the alias of a map")
		}
		if key.Kind != yaml.ScalarNode {
			l.drop(key.Line, "a list or map stands where a key belongs, as with {{ }} outside a template"+soDropped,
				quoteIt+", or "+useJinjaHeader)
			continue
		}
		if first, repeated := seen[key.Value]; repeated && !l.branches && !isTemplated(key) && key.Value != "<<" {
			l.fail(key.Line, fmt.Sprintf("%s repeats the one on line %d, whose value is lost", keyName(key), first),
				"join the two")
		}
		seen[key.Value] = key.Line
	}
}

func mergeable(n *yaml.Node) bool {
	return n.Kind == yaml.MappingNode || isTemplated(n) || n.Kind == yaml.SequenceNode &&
		!slices.ContainsFunc(items(n), func(item *yaml.Node) bool { return item.Kind != yaml.MappingNode })
}

// keyName quotes a key only if it looks like one: a stray line of a password or token can end up as a key.
func keyName(key *yaml.Node) string {
	if safeName.MatchString(key.Value) {
		return fmt.Sprintf("the key %q", key.Value)
	}
	return "the key"
}

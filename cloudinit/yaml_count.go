package cloudinit

import (
	"bytes"
	"strings"
)

// countEntries returns how many entries the lists and maps of a YAML text have. It stops once there are more than
// limit, or at brackets that are nested too deep, whose line it then returns. The parser cannot be stopped, and needs
// some hundred bytes for a value of two, so this runs before it. It builds nothing, and follows the syntax only as far
// as to tell where scalars and comments end.
func countEntries(data []byte, limit int) (entries, tooDeepLine int) {
	c := entryCounter{text: lineBreaks.Replace(string(bytes.TrimPrefix(data, []byte(byteOrderMark)))), parent: -1, key: -1}
	for c.at < len(c.text) && c.entries <= limit {
		c.token()
		if c.flow > maxDepth+1 {
			return c.entries, 1 + strings.Count(c.text[:c.at], "\n")
		}
	}
	return c.entries, 0
}

var lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

type entryCounter struct {
	text      string
	at        int
	lineStart int
	flow      int // how many brackets are open
	parent    int // the column of the innermost list or map outside brackets; -1 for none
	key       int // the column at which a key may have begun on this line; -1 for none
	entries   int
}

func (c *entryCounter) column() int { return c.at - c.lineStart }

func (c *entryCounter) blankAt(i int) bool {
	return i >= len(c.text) || c.text[i] == ' ' || c.text[i] == '\t' || c.text[i] == '\n'
}

func (c *entryCounter) atDocumentMarker() bool {
	return c.column() == 0 && hasAnyPrefix(c.text[c.at:], "---", "...") && c.blankAt(c.at+3)
}

func (c *entryCounter) step() {
	if c.at < len(c.text) && c.text[c.at] == '\n' {
		c.lineStart = c.at + 1
		c.key = -1
	}
	c.at = min(c.at+1, len(c.text))
}

func (c *entryCounter) skipWhile(chars string) {
	for c.at < len(c.text) && strings.IndexByte(chars, c.text[c.at]) >= 0 {
		c.step()
	}
}

func (c *entryCounter) skipUntil(chars string) {
	for c.at < len(c.text) && strings.IndexByte(chars, c.text[c.at]) < 0 {
		c.step()
	}
}

func (c *entryCounter) token() {
	switch char := c.text[c.at]; {
	case c.blankAt(c.at):
		c.step()
	case char == '#', char == '%' && c.column() == 0:
		c.skipUntil("\n")
	case c.atDocumentMarker():
		c.at += len("---")
		c.parent = -1
	case char == ']', char == '}':
		c.flow = max(c.flow-1, 0)
		c.step()
	case char == ',':
		c.entries++
		c.step()
	case c.flow > 0 && (char == '?' || char == ':'):
		c.step()
	case c.flow == 0 && (char == '-' || char == '?' || char == ':') && c.blankAt(c.at+1):
		c.entries++
		c.parent = c.column()
		if char == ':' && c.key >= 0 {
			c.parent = c.key
		}
		c.key = -1
		c.step()
	case c.flow == 0 && (char == '|' || char == '>'):
		c.blockScalar()
	default:
		c.value(char)
	}
}

const anchorChars = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

// value passes over the start of anything that could be a key.
func (c *entryCounter) value(first byte) {
	if c.key < 0 && c.flow == 0 {
		c.key = c.column()
	}
	c.step()
	switch first {
	case '[', '{':
		c.flow++
		c.entries++
	case '&', '*':
		c.skipWhile(anchorChars)
	case '!':
		c.skipUntil(" \t\n")
	case '\'': // a doubled quote reads as the end of one scalar and the start of the next
		c.skipUntil("'")
		c.step()
	case '"':
		for c.skipUntil(`"\`); strings.HasPrefix(c.text[c.at:], `\`); c.skipUntil(`"\`) {
			c.step()
			c.step()
		}
		c.step()
	default:
		c.plainScalar()
	}
}

func (c *entryCounter) plainScalar() {
	for c.at < len(c.text) {
		switch char := c.text[c.at]; {
		case c.blankAt(c.at):
			c.skipWhile(" \t\n")
			outdented := c.flow == 0 && c.column() <= c.parent
			if outdented || c.atDocumentMarker() || strings.HasPrefix(c.text[c.at:], "#") {
				return
			}
		case char == ':' && c.blankAt(c.at+1), c.flow > 0 && strings.IndexByte(",?[]{}", char) >= 0:
			return
		default:
			c.step()
		}
	}
}

func (c *entryCounter) blockScalar() {
	c.step()
	c.skipWhile("+-")
	indent := 0
	if c.at < len(c.text) && '1' <= c.text[c.at] && c.text[c.at] <= '9' {
		indent = max(c.parent, 0) + int(c.text[c.at]-'0')
	}
	widest := max(c.parent+1, 1) // of the blank lines in front and the first line of text
	for c.skipUntil("\n"); c.at < len(c.text); c.skipUntil("\n") {
		c.step()
		c.skipWhile(" ")
		widest = max(widest, c.column())
		if strings.HasPrefix(c.text[c.at:], "\n") {
			continue
		}
		if indent == 0 {
			indent = widest
		}
		if c.column() < indent {
			return
		}
	}
}

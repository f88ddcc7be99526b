package guest

import (
	"fmt"
	"strings"
	"unicode"
)

// Output is text that a guest wrote. It can hold secrets, such as a join token in a failed command, so fmt, slog and
// encoding/json show only its length. Call [Output.Reveal] for the text.
type Output string

// Reveal returns the text.
func (o Output) Reveal() string { return string(o) }

// String returns a placeholder, or nothing for empty output.
func (o Output) String() string {
	if o == "" {
		return ""
	}
	return fmt.Sprintf("[%d bytes of guest output; see Reveal]", len(o))
}

// Format prints [Output.String] for every verb.
func (o Output) Format(f fmt.State, _ rune) { fmt.Fprint(f, o.String()) }

// MarshalText keeps the text out of structured logs.
func (o Output) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// maxOutput bounds each piece of guest text that a report or an error keeps.
const maxOutput = 16 << 10

// tail keeps the last maxOutput bytes of text, from the start of a line where there is one. Control characters are
// dropped, so that printing it cannot steer the reader's terminal.
func tail(text string) Output {
	if len(text) > maxOutput {
		text = text[len(text)-maxOutput:]
		if _, rest, ok := strings.Cut(text, "\n"); ok && strings.TrimSpace(rest) != "" {
			text = rest
		}
	}
	return Output(strings.TrimSpace(printable(text)))
}

// printable removes terminal escape sequences and every control character but newline and tab.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, escapeSequence.ReplaceAllString(text, ""))
}

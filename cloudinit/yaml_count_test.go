package cloudinit

import (
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func TestEntriesAreCountedOutsideScalarsAndComments(t *testing.T) {
	for text, want := range map[string]int{
		"a: [b, c]\nd: {e: f, g: h}":             6,
		"- a\n- - b\n  - c\r- d":                 5,
		"a: |\n  - b, [c]\n\n  d: 'e\nf: [g]":    3,
		"- a: >2-\n      b: c\n    d: e\n  f: g": 3,
		"a: \"b, \\\" [c\" # d, e\nf: 'g'', h'":  2,
		"a: b, it's\n  \"c\nd: [e, f]\ng: h\"":   5,
	} {
		entries, _ := countEntries([]byte(text), maxEntries)
		assert.Equal(t, want, entries, text)
	}
}

func nodesIn(n *yaml.Node) int { return len(flatten(n, nil)) }

// An entry is at most a map of one key and its value, so no text may hide more nodes than that from the count.
func TestNoDocumentHidesItsSizeFromTheCount(t *testing.T) {
	const list = "[a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a]"
	pieces := []string{"a", "a: ", "a: ", "- ", "? ", ": ", "\n", "\n", "\n ", "\n  ", "\n    ", " ", "\t", "\r", "\u2028", "'", `"`, `\`,
		"|", ">", "|1", "|-2", "#", " #", "[", "]", "{", "}", ",", ":", "-", "?", "&x ", "!t ", "---", "%", list, list, "\nb: " + list}
	random, parsed := rand.New(rand.NewPCG(1, 2)), 0
	for range 20_000 {
		var text strings.Builder
		for range 2 + random.IntN(9) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		var doc yaml.Node
		if yaml.Unmarshal([]byte(text.String()), &doc) == nil {
			parsed++
			entries, _ := countEntries([]byte(text.String()), maxEntries)
			require.LessOrEqual(t, nodesIn(&doc), 3*entries+2, "%q", text.String())
		}
	}
	assert.Greater(t, parsed, 2500)
}

func TestTooManyEntriesAreRefusedBeforeTheyAreParsed(t *testing.T) {
	const header = "#cloud-config\n"
	half := part{media: mediaConfig, body: []byte(header + "packages:\n" + strings.Repeat("- a\n", 60_000))}
	for name, text := range map[string]string{
		"brackets": header + "packages: [" + strings.Repeat("a,", 2_000_000) + "a]\n",
		"dashes":   header + "packages:\n" + strings.Repeat("-\n", 2_000_000),
		"template": jinjaHeader + "\n" + header + "{% if a %}\npackages: [" + strings.Repeat("a,", 2_000_000) + "a]\n{% endif %}",
		"parts":    string(writeMIME([]part{half, half, half})),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		findings := Lint([]byte(text))
		runtime.ReadMemStats(&after)
		require.Len(t, findings, 1, name)
		assert.Contains(t, findings[0].Message, "100,000 entries", name)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20), name)

		_, err := Combine(Config{Packages: []string{"vim"}}, []byte(text))
		assert.ErrorIs(t, err, ErrCannotCombine, name)
	}
	file := header + "write_files:\n- path: /a.csv\n  content: |\n" + strings.Repeat("    - a,b: [c]\n", 200_000)
	assert.Empty(t, Lint([]byte(file)), "the text of a file has no entries")
}

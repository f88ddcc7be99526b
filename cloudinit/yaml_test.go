package cloudinit_test

import (
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/pvekit/pvekit/cloudinit"
)

// hardStrings are those that YAML 1.1 retypes or that some Go emitter gets wrong.
func hardStrings() []string {
	return []string{
		"", " ", "yes", "no", "on", "off", "y", "n", "null", "~", "true", "0644", "012345", "1_000", "1e3", ".inf", "0b11",
		"52:54:00:12:34:56", "2024-01-02", "2024-13-45", "2001-12-14 21:59:43.10 -5", "0x" + strings.Repeat("f", 40),
		"a #b", "a: b", "=", "<<", " leading\nlines", "\nleading", "trailing \n\n", "\x7f", "\u0085", "\u2028", "\u2029",
		"\x00", "\x1b", "\t", "\r\n", bom, "\ufffd", "\uffff", "café", "😀", `\`, `"`, "'", "---", "...", "- a", "? a", "*a",
		"&a", "!a", "%a", "@a", "|", ">", "{{ a }}", "{% a %}", "[a]", "MIME-Version: 1.0\n\né",
		strings.Repeat("k", 1021), strings.Repeat("k", 1022), strings.Repeat("é ", 900),
	}
}

func anyString() *rapid.Generator[string] {
	pieces := rapid.SliceOfN(rapid.OneOf(rapid.SampledFrom(hardStrings()), rapid.String()), 1, 4)
	return rapid.Map(pieces, func(s []string) string { return strings.Join(s, "") })
}

// everywhere puts s in each place that the emitter knows: a key, a value, a list item, and a key that opens an item.
func everywhere(s string) map[string]any {
	return map[string]any{"top": s, "deep": []any{s, map[string]any{s: []any{[]any{s}}}, map[string]any{"in": map[string]any{s: s}}}}
}

func TestAnyStringSurvivesYAML(t *testing.T) {
	for seed := range 500 {
		want := everywhere(anyString().Example(seed))
		var got map[string]any
		require.NoError(t, yaml.Unmarshal(render(t, cloudinit.Config{Extra: want}), &got))
		require.Equal(t, want, got)
	}
}

func TestAnyStringReachesCloudInitUnchanged(t *testing.T) {
	samples := hardStrings()
	for seed := range 600 {
		samples = append(samples, anyString().Example(seed))
	}
	var runes strings.Builder
	for r := rune(0); r <= 0x10ffff; r += 1 + r>>16<<6 { // every character of the first plane, and a sample beyond
		runes.WriteRune(r)
	}
	samples = append(samples, runes.String())
	onDebian(t, func(t *testing.T, judge judge) {
		var docs [][]byte
		for _, s := range samples {
			docs = append(docs, render(t, cloudinit.Config{Extra: everywhere(s)}))
		}
		for i, v := range judge("load", docs...) {
			require.Equal(t, everywhere(samples[i]), v.Config)
		}
	})
}

func TestExtraTakesPlainGoValues(t *testing.T) {
	got := render(t, cloudinit.Config{Extra: map[string]any{"values": []any{
		nil, (*int)(nil), new(true), int8(-1), uint64(math.MaxUint64), 1.5, float32(0.1), 1e21, 3.0, addr("192.0.2.1"),
		[]string{}, map[string]bool{}, [1]netip.Prefix{prefix("192.0.2.0/24")},
	}}})
	assert.Equal(t, header+`values:
  - null
  - null
  - true
  - -1
  - 18446744073709551615
  - 1.5
  - 0.1
  - 1000000000000000000000
  - 3
  - "192.0.2.1"
  - []
  - {}
  -
    - "192.0.2.0/24"
`, string(got))
}

func TestExtraRefusesWhatYAMLCannotHold(t *testing.T) {
	loop := map[string]any{}
	loop["a"], loop["b"] = loop, loop
	var shared any = strings.Repeat("x", 1<<20)
	for range 40 {
		shared = []any{shared, shared}
	}
	for name, value := range map[string]any{
		"channel": make(chan int), "struct": struct{ A string }{secret}, "bytes": []byte(secret), "NaN": math.NaN(),
		"int keys": map[int]string{1: secret}, "loop": loop, "shared parts": shared,
	} {
		err := cloudinit.Config{Extra: map[string]any{"key": value}}.Validate()
		assert.Equal(t, []string{`Extra["key"]`}, badFields(err), name)
		assert.NotContains(t, fmt.Sprint(err), secret)
	}
}

func TestLintTypesPlainValuesAsCloudInitDoes(t *testing.T) {
	values := strings.Fields(`yes No ON oFF y n true TRue 0 7 -7 +7 07 08 0o7 0x1F 0b10 1_000 1. 1.5 .5 1e3 1.0e+3 1.0e3
		.inf -.inf .nan 1:30 0:30 1:60 52:54:00:12:34:56 bc:24:11:00:00:01 1:30.5 2024-01-02 2024-1-2 2024-13-45 2023-02-29
		2024-01-02T03:04:05Z 2024-01-02T25:04:05Z = << 1.2.3 192.0.2.1 abc`)
	onDebian(t, func(t *testing.T, judge judge) {
		var inputs [][]byte
		for _, value := range values {
			inputs = append(inputs, []byte(value))
		}
		for i, v := range judge("types", inputs...) {
			findings := fmt.Sprint(cloudinit.Lint([]byte(header + "password: " + values[i])))
			assert.Equal(t, v.Type == "str", findings == "[]", "%s is %s: %s", values[i], v.Type, findings)
			assert.Equal(t, v.Type == "unreadable", strings.Contains(findings, "ignores everything"), values[i])
		}
	})
}

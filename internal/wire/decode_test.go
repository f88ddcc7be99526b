package wire

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type inner struct{ Shared bool }

type callers struct {
	inner
	On      bool `json:"onboot,omitempty"`
	VMID    int
	Big     uint64
	Load    []float64
	Name    *string
	ByID    map[int]bool
	Address netip.Addr
	Raw     json.RawMessage
	Any     any
	Skipped int `json:"-"`
}

func TestTolerantTakesPerlsScalarsAndKeepsTheRulesOfEncodingJSON(t *testing.T) {
	var got callers
	require.NoError(t, Tolerant(&got).UnmarshalJSON([]byte(`{"onboot":1,"shared":"1","vmid":"100","big":"18446744073709551615",
		"load":["0.5",2],"name":123,"byid":{"7":0},"address":"192.0.2.1","raw":[1],"any":2,"skipped":3,"other":4}`)))
	assert.Equal(t, callers{
		inner: inner{true}, On: true, VMID: 100, Big: 1<<64 - 1, Load: []float64{0.5, 2}, Name: new("123"), ByID: map[int]bool{7: false},
		Address: netip.MustParseAddr("192.0.2.1"), Raw: json.RawMessage("[1]"), Any: 2.0,
	}, got)
}

func TestTolerantRefusesWhatWouldLoseAValue(t *testing.T) {
	for text, want := range map[string]string{
		`{"vmid":"lots"}`: "vmid: a number was expected", `{"vmid":1.5}`: "vmid: a whole number", `{"big":-1}`: "big: the number does not fit",
		`{"name":{}}`: "name: a string was expected", `{"load":"1"}`: "load: a list was expected", `[]`: "an object was expected",
		`{"byid":{"7":"maybe"}}`: "byid.7: a boolean was expected",
	} {
		assert.ErrorContains(t, Tolerant(new(callers)).UnmarshalJSON([]byte(text)), want)
	}
}

type reply struct {
	List     []string                   `json:"list" pve:"list"`
	IDs      []int                      `json:"ids" pve:"list"`
	Array    []string                   `json:"array"`
	Text     string                     `json:"text"`
	Number   *int                       `json:"number"`
	Net      map[int]string             `json:"net[n]"`
	Children []reply                    `json:"children"`
	Nested   *reply                     `json:"nested"`
	Extra    map[string]json.RawMessage `json:"-" pve:"extra"`
}

func TestGeneratedTakesEveryShapeOfAValue(t *testing.T) {
	for text, want := range map[string]reply{
		`{"list":"a,b;c d","ids":"100,101"}`:        {List: []string{"a", "b", "c", "d"}, IDs: []int{100, 101}},
		`{"list":{"b":1,"a":1},"ids":100}`:          {List: []string{"a", "b"}, IDs: []int{100}},
		`{"list":["a,b"],"array":"a,b"}`:            {List: []string{"a,b"}, Array: []string{"a,b"}},
		`{"list":"","array":{},"number":""}`:        {},
		`{"text":["a"],"nested":"text=b,number=2"}`: {Text: `["a"]`, Nested: &reply{Text: "b", Number: new(2)}},
		`{"net2":1,"net":2,"Text":3}`: {
			Net: map[int]string{2: "1"}, Extra: map[string]json.RawMessage{"net": []byte("2"), "Text": []byte("3")},
		},
		`{"children":{"text":"a"}}`: {Children: []reply{{Text: "a"}}},
		`[]`:                        {},
	} {
		var got reply
		require.NoError(t, Generated(&got).UnmarshalJSON([]byte(text)), text)
		assert.Equal(t, want, got, text)
	}
	assert.ErrorContains(t, Generated(new(reply)).UnmarshalJSON([]byte(`{"list":{"a":"b"}}`)), "list: a list was expected")
}

func TestNestingIsLimited(t *testing.T) {
	nested := func(depth int) []byte {
		return []byte(strings.Repeat(`{"children":[`, depth) + strings.Repeat("]}", depth))
	}
	assert.NoError(t, Generated(new(reply)).UnmarshalJSON(nested(4000)))
	assert.ErrorContains(t, Generated(new(reply)).UnmarshalJSON(nested(6000)), "exceeded max depth")
}

func FuzzDecode(f *testing.F) {
	for _, seed := range rowSeeds {
		f.Add([]byte(seed))
	}
	f.Add([]byte(`{"net99999999999999999999":1,"nested":"a","byid":{"x":1},"load":[{}],"ids":{"a":1}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = Generated(new(reply)).UnmarshalJSON(data)
		var plain, tolerant callers
		err := Tolerant(&tolerant).UnmarshalJSON(data)
		if json.Unmarshal(data, &plain) == nil {
			require.NoError(t, err)
			require.Equal(t, plain, tolerant)
		}
	})
}

package wire

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANumberOrAStringIsAcceptedAnywhere(t *testing.T) {
	type values struct {
		I Int
		F Float
		B Bool
		S String
	}
	for text, want := range map[string]values{
		`2048`: {2048, 2048, true, "2048"}, `"2048"`: {2048, 2048, true, "2048"}, `0`: {0, 0, false, "0"}, `"0"`: {0, 0, false, "0"},
		`null`: {}, `""`: {}, `true`: {1, 1, true, "1"}, `"1.5"`: {1, 1.5, true, "1.5"}, `2.5e3`: {2500, 2500, true, "2.5e3"},
		`9007199254740993`: {9007199254740993, 9007199254740992, true, "9007199254740993"}, `"NaN"`: {S: "NaN"},
	} {
		var got values
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{"I":%[1]s,"F":%[1]s,"B":%[1]s,"S":%[1]s}`, text), &got), text)
		assert.Equal(t, want, got, text)
	}
	assert.Error(t, json.Unmarshal([]byte(`"lots"`), new(Int)))
	assert.Error(t, json.Unmarshal([]byte(`[]`), new(Bool)))
}

var rowSeeds = []string{
	`[{"vmid":"100","maxmem":1e9},{"type":"pool"}]`, ` [ { "a" : [1, {"b":"}]\"\\"}] , "b":"a\/b", "c":null } , {} ] `,
	`{"a":1}`, `[1]`, `[]`, `null`,
}

// FuzzRows holds the row scanner to encoding/json.
func FuzzRows(f *testing.F) {
	for _, seed := range rowSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var whole json.RawMessage
		if json.Unmarshal(data, &whole) != nil {
			return
		}
		var got, want []map[string]json.RawMessage
		row := map[string]json.RawMessage{}
		err := EachRow(whole, func(key, value []byte) error {
			var name string
			require.NoError(t, json.Unmarshal([]byte(`"`+string(key)+`"`), &name))
			row[name] = value
			return nil
		}, func() { got, row = append(got, row), map[string]json.RawMessage{} })
		if json.Unmarshal(whole, &want) != nil {
			require.Error(t, err)
		} else if err == nil {
			require.Equal(t, append([]map[string]json.RawMessage(nil), want...), got)
		} else {
			require.Contains(t, want, map[string]json.RawMessage(nil), "only a null row is refused")
		}
	})
}

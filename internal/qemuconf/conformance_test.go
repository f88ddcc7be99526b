package qemuconf_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/qemuconf"
)

type parameter struct {
	Type             string
	Default          any
	Enum             []string
	Minimum, Maximum json.Number
}

func TestKeysDefaultsAndBoundsAreThoseOfTheSchemas(t *testing.T) {
	data := os.Getenv("PVEKIT_CONFORMANCE_DATA")
	if data == "" {
		t.Skip("PVEKIT_CONFORMANCE_DATA is not set")
	}
	steering := strings.Fields("delete digest force node revert skiplock vmid")
	for _, version := range []string{"8.4", "9.1"} {
		text, err := os.ReadFile(filepath.Join(data, "schema", "pve-"+version+".json"))
		require.NoError(t, err)
		var schema struct {
			Paths map[string]map[string]struct {
				Parameters struct{ Properties map[string]parameter }
			}
		}
		require.NoError(t, json.Unmarshal(text, &schema))
		parameters := schema.Paths["/nodes/{node}/qemu/{vmid}/config"]["PUT"].Parameters.Properties
		require.Greater(t, len(parameters), 70)
		for name, p := range parameters {
			key := strings.Replace(name, "[n]", "0", 1)
			assert.Equal(t, !slices.Contains(steering, key), qemuconf.KnownKey(key), key)
			if qemuconf.KnownKey(key) {
				p.check(t, key)
			}
		}
	}
}

func (p parameter) check(t *testing.T, key string) {
	if p.Default != nil && key != "vcpus" { // its 0 stands for "all", and cannot be written
		assert.True(t, qemuconf.EquivalentIn(config{}, key, "", fmt.Sprint(p.Default)), key)
	}
	for _, word := range p.Enum {
		assert.NoError(t, qemuconf.Check(key, word), key)
	}
	if p.Type == "boolean" || (p.Enum != nil && key != "lock") {
		assert.Error(t, qemuconf.Check(key, "nonsense"), key)
	}
	for step, text := range map[int64]json.Number{-1: p.Minimum, 1: p.Maximum} {
		if bound, err := text.Int64(); err == nil {
			assert.NoError(t, qemuconf.Check(key, fmt.Sprint(bound)), key)
			assert.Error(t, qemuconf.Check(key, fmt.Sprint(bound+step)), key)
		}
	}
}

package qmconf_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// load reads a file of JSON values from the conformance data.
func load[T any](t *testing.T, name string) []T {
	t.Helper()
	dir := os.Getenv("PVEKIT_CONFORMANCE_DATA")
	if dir == "" {
		t.Skip("PVEKIT_CONFORMANCE_DATA is not set")
	}
	file, err := os.Open(filepath.Join(dir, name))
	require.NoError(t, err)
	defer file.Close()
	var values []T
	for decoder := json.NewDecoder(file); decoder.More(); {
		var value T
		require.NoError(t, decoder.Decode(&value))
		values = append(values, value)
	}
	require.NotEmpty(t, values)
	return values
}

func TestDrivesParseAndPrintAsOnBothServers(t *testing.T) {
	type verdict struct {
		Valid   bool
		Printed string
	}
	type line struct {
		verdict
		Key, Value string
		PVE8       *verdict
	}
	for _, l := range load[line](t, "drives.jsonl") {
		want := map[int]verdict{8: l.verdict, 9: l.verdict}
		if l.PVE8 != nil {
			want[8] = *l.PVE8
		}
		for major, v := range want {
			drive, ok := qmconf.For(major).ParseDrive(l.Key, l.Value)
			assert.Equal(t, v, verdict{ok, drive.String()}, "version %d, %s=%q", major, l.Key, l.Value)
		}
	}
}

func TestKeysAndTheirTypesAreThoseOfTheAPISchema(t *testing.T) {
	type document struct {
		Paths map[string]map[string]struct {
			Parameters struct {
				Properties map[string]struct{ Type qmconf.Kind }
			}
		}
	}
	index := regexp.MustCompile(`\d+$`)
	for major, file := range map[int]string{8: "schema/pve-8.4.json", 9: "schema/pve-9.1.json"} {
		want := map[string]qmconf.Kind{}
		for name, p := range load[document](t, file)[0].Paths["/nodes/{node}/qemu/{vmid}/config"]["PUT"].Parameters.Properties {
			want[name] = p.Type
		}
		for _, name := range []string{"node", "vmid", "delete", "revert", "digest", "force", "skiplock"} {
			delete(want, name)
		}
		schema, got := qmconf.For(major), map[string]qmconf.Kind{}
		for _, key := range schema.Keys() {
			name := key
			if want[name] == "" {
				name = index.ReplaceAllString(key, "[n]")
			}
			got[name] = schema.Kind(key)
		}
		assert.Equal(t, want, got, "version %d", major)
	}
}

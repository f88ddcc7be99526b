package disks_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/disks"
)

func conformance[T any](t *testing.T, name string) []T {
	t.Helper()
	folder := os.Getenv("PVEKIT_CONFORMANCE_DATA")
	if folder == "" {
		t.Skip("PVEKIT_CONFORMANCE_DATA does not name the folder with " + name)
	}
	file, err := os.Open(filepath.Join(folder, name))
	require.NoError(t, err)
	defer file.Close()
	var rows []T
	decoder := json.NewDecoder(file)
	decoder.UseNumber()
	for decoder.More() {
		var row T
		require.NoError(t, decoder.Decode(&row))
		rows = append(rows, row)
	}
	require.NotEmpty(t, rows)
	return rows
}

func TestDrivesAgreeWithTheServersParser(t *testing.T) {
	type row struct {
		Key, Value string
		Valid      bool
		Parsed     struct {
			File string
			Size *int64
		}
	}
	for _, r := range conformance[row](t, "drives.jsonl") {
		name := fmt.Sprintf("%s: %q", r.Key, r.Value)
		drive, err := disks.Parse(r.Key, r.Value)
		if err == nil {
			assert.Equal(t, r.Value, drive.String(), name)
			err = drive.Validate()
		}
		if !assert.Equal(t, r.Valid, err == nil, "%s: %v", name, err) || !r.Valid {
			continue
		}
		assert.Equal(t, r.Parsed.File, drive.File(), name)
		assert.NotEqual(t, disks.KindUnreadable, drive.Kind(), name)
		if size, ok := drive.Size(); assert.Equal(t, r.Parsed.Size != nil, ok, name) && ok {
			assert.EqualValues(t, *r.Parsed.Size, size, name)
		}
	}
}

func TestConfigsKeepAllTheirDrives(t *testing.T) {
	type row struct {
		Name   string
		Config map[string]any
	}
	driveKey := regexp.MustCompile(`^(ide|sata|scsi|virtio|efidisk|tpmstate|unused)\d+$`)
	for _, r := range conformance[row](t, "configs.jsonl") {
		config, drives := map[string]string{}, map[string]string{}
		for key, value := range r.Config {
			config[key] = fmt.Sprint(value)
			if driveKey.MatchString(key) {
				drives[key] = config[key]
			}
		}
		assert.Equal(t, drives, disks.FromConfig(config).Config(), r.Name)
	}
}

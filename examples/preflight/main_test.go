package main

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/provision"
)

func TestTheReportNamesTheBridgeTheKeyAndThePrivileges(t *testing.T) {
	var out bytes.Buffer
	spec := provision.Spec{Name: "a", Source: provision.Template{Name: "debian-13"}, CloudInit: &provision.CloudInit{}}
	require.NoError(t, demonstrate(t.Context(), spec, &out))
	for _, want := range []string{"error: a: bridge: no node has the bridge vmbr9", "package_update", "VM.Clone", "pveum role add"} {
		assert.Contains(t, out.String(), want)
	}
}

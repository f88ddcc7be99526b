package main

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnImageBecomesATemplateAndThenAVM(t *testing.T) {
	t.Setenv("PROXMOX_URL", "")
	var out bytes.Buffer
	require.NoError(t, run(t.Context(), options{bridge: "vmbr0"}, &out))
	assert.Regexp(t, `(?s)download debian-13.qcow2.*image-base: is a template.*grow to 20G.*VM \d+ on pve\d is up at \S+, from`, out.String())
}

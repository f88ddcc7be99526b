package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
	"github.com/pvekit/pvekit/proxmox/templates"
)

func TestAnImageBecomesATemplateAndThenAVM(t *testing.T) {
	t.Setenv("PROXMOX_URL", "")
	var out bytes.Buffer
	require.NoError(t, run(t.Context(), options{bridge: "vmbr0"}, &out, io.Discard))
	assert.Regexp(t, `(?s)download debian-13.qcow2.*image-base: is a template.*grow to 20G.*VM \d+ on pve\d is up at \S+, from`, out.String())
}

func TestTheProgramFetchesAPackedImageItself(t *testing.T) {
	t.Setenv("PROXMOX_URL", "")
	var packed, out bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(proxmoxtest.QCOW2(1 << 30))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(packed.Bytes()) }))
	defer server.Close()

	o := options{url: server.URL + "/os.qcow2.gz?mirror=1", checksum: fmt.Sprintf("%x", sha256.Sum256(nil)), bridge: "vmbr0"}
	require.ErrorIs(t, run(t.Context(), o, &out, io.Discard), templates.ErrBadImage)
	o.checksum = fmt.Sprintf("%x", sha256.Sum256(packed.Bytes()))
	o.json = true
	var result bytes.Buffer
	require.NoError(t, run(t.Context(), o, &result, &out))
	assert.Regexp(t, `(?s)image-base: read.*is a template.*VM \d+ on pve\d is up at \S+, from`, out.String())
	assert.Regexp(t, `^\[{"name":"image-vm","node":"pve\d","vmid":\d+,"ready":true}]\n$`, result.String())
}

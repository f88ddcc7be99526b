package simtest_test

import (
	"errors"
	"fmt"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/schemacheck"
	"github.com/pvekit/pvekit/internal/simtest"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// recorder keeps the errors that would fail a test.
type recorder struct {
	testing.TB
	errors []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func TestARequestThatBreaksTheSchemaFailsTheTest(t *testing.T) {
	if _, err := schemacheck.Load(); errors.Is(err, schemacheck.ErrNoData) {
		t.Skip(err)
	}
	var r recorder
	t.Run("a test with two bad requests, one of them on purpose", func(t *testing.T) {
		r.TB = t
		client := simtest.Client(t, simtest.Start(&r, proxmoxtest.Demo(), simtest.Invalid("GET", "/nope")))
		assert.NoError(t, client.Do(t.Context(), "GET", "/version", nil, nil))
		assert.Error(t, client.Do(t.Context(), "GET", "/nope", nil, nil))
		assert.Error(t, client.Do(t.Context(), "GET", "/cluster/resources", url.Values{"type": {"qemu"}}, nil))
	})
	require.Len(t, r.errors, 1)
	assert.Contains(t, r.errors[0], "GET /cluster/resources breaks the API schema")
	assert.Contains(t, r.errors[0], `the value "qemu" does not exist`)
}

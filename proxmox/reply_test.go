package proxmox_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLargeRepliesThatShareMemoryStayApart(t *testing.T) {
	client, mock := onMock(t)
	want, got := make([]string, 8), make([]json.RawMessage, 8)
	for i := range want {
		want[i] = `"` + strings.Repeat(fmt.Sprint(i), 90_000-10_000*i) + `"`
		mock.RegisterResponder(http.MethodGet, fmt.Sprint(mockRoot, "/list", i), dataReply(want[i]))
		require.NoError(t, client.Do(t.Context(), http.MethodGet, fmt.Sprint("/list", i), nil, &got[i]))
	}
	for i := range want {
		assert.True(t, want[i] == string(got[i]), "reply %d has changed", i)
	}
}

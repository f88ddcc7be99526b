package guest

import (
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnyOfTheAgentsAddressesMayAcceptThePort(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	open := netip.MustParseAddrPort(listener.Addr().String())
	want, closed := Conditions{Port: open.Port()}, Address{IP: netip.MustParseAddr("127.0.0.2")}

	assert.Empty(t, want.closedPort(t.Context(), []Address{closed, {IP: open.Addr()}}))
	assert.Contains(t, want.closedPort(t.Context(), []Address{closed}), "127.0.0.2:")
	assert.Contains(t, want.closedPort(t.Context(), nil), "an address")
}

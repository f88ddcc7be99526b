package guest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// dialTime bounds one check of a port. A guest that is not up yet does not even refuse.
const dialTime = time.Second

// closedPort names the port if no address of the guest accepts a connection on it, or returns "".
func (c Conditions) closedPort(ctx context.Context, addresses []Address) string {
	if c.Port == 0 {
		return ""
	}
	if c.PortAddress.IsValid() {
		addresses = []Address{{IP: c.PortAddress}}
	}
	if len(addresses) == 0 {
		return fmt.Sprintf("an address on which to try port %d", c.Port)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	accepted := make(chan bool, len(addresses))
	for _, address := range addresses {
		go func() { accepted <- accepts(ctx, netip.AddrPortFrom(address.IP, c.Port)) }()
	}
	for range addresses {
		if <-accepted {
			return ""
		}
	}
	return netip.AddrPortFrom(addresses[0].IP, c.Port).String() + " to accept a connection"
}

func accepts(ctx context.Context, address netip.AddrPort) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return false
	}
	_ = conn.Close() // nothing was written
	return true
}

// Package wire holds the formats that the hand-written client and the generated one share: paths that no argument
// can change, forms, and replies as Perl sends them.
package wire

import "github.com/pvekit/pvekit/internal/transport"

// Call is a request of proxmox/api. Passed to Client.Do in place of the result, it is sent as it stands, so that the
// generated package shares the client's trust, retries and errors without a public way in of its own.
type Call struct {
	Path    Path // its Err, if set, is returned as an invalid argument, and nothing is sent
	Request transport.Request
	Out     any // as for [transport.Reply.Decode]
}

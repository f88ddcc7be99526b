package proxmox

import (
	"context"
	"encoding/base64"
	"net/http"
)

// GuestFile is the contents of a file in a guest.
type GuestFile struct {
	// Data is the file's bytes.
	Data []byte
	// Truncated is set when Data is only the first 16 MiB.
	Truncated bool
}

// ReadFile reads a file in the guest, byte for byte. A missing file is [io/fs.ErrNotExist]. The path must be ASCII.
// It needs VM.GuestAgent.FileRead.
func (s *AgentService) ReadFile(ctx context.Context, ref VMRef, path string) (GuestFile, error) {
	if err := checkAgentText("a path in the guest", path); err != nil {
		return GuestFile{}, err
	}
	reply, err := agentCall[struct {
		Content   flexString
		Truncated flexBool
	}](ctx, s.c, http.MethodGet, ref, "file-read", form{}.set("file", path))
	return GuestFile{Data: guestBytes(reply.Content), Truncated: bool(reply.Truncated)}, err
}

// maxGuestWrite is what fits in Proxmox's 60 KiB once it is base64.
const maxGuestWrite = 45 << 10

// WriteFile creates or replaces a file in the guest, of at most 45 KiB. The path must be ASCII, and its directory must
// exist. It needs VM.GuestAgent.FileWrite.
func (s *AgentService) WriteFile(ctx context.Context, ref VMRef, path string, data []byte) error {
	if err := checkAgentText("a path in the guest", path); err != nil {
		return err
	}
	if len(data) > maxGuestWrite {
		return invalidf("%v: %d bytes for %s are more than the %d that Proxmox writes", ref, len(data), path, maxGuestWrite)
	}
	// Proxmox takes an empty value for a missing one. The agent reads a lone newline as base64 for nothing.
	content := "\n"
	if len(data) > 0 {
		content = base64.StdEncoding.EncodeToString(data)
	}
	f := form{}.set("file", path).set("content", content).set("encode", "0")
	return s.failure(ctx, ref, "file-write", s.c.write(ctx, http.MethodPost, ref.path("agent", "file-write"), f))
}

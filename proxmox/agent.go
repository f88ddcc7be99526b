package proxmox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"unicode/utf8"
)

// AgentService talks to the QEMU guest agent inside a VM.
//
// Every call fails with [ErrAgentUnavailable] while the agent does not answer, after holding one of the node's three
// API workers for 3 s. A refusal by the agent itself is an [*AgentError]. Proxmox VE 8 asks for VM.Monitor throughout;
// each method names the privilege of version 9, where VM.GuestAgent.Unrestricted covers all.
type AgentService struct{ c *Client }

// ErrAgentBlocked means that the guest's agent is set up to refuse the call, as on RHEL and its kin.
var ErrAgentBlocked = errors.New("blocked by the guest agent")

// AgentError is a refusal by the guest agent. It matches [ErrAgentBlocked], or [fs.ErrNotExist] for a missing file
// or program. It never matches [ErrNotFound], which is about the cluster.
type AgentError struct {
	// VM is the one whose agent refused.
	VM VMRef
	// Call is the API's name for what was asked, such as "file-read".
	Call string
	// Message is the agent's own words.
	Message string
}

// Error names the VM and the call, with the agent's words.
func (e *AgentError) Error() string {
	text := fmt.Sprintf("%v: the guest agent refused %s: %s", e.VM, e.Call, e.Message)
	if e.Is(ErrAgentBlocked) {
		text += "; allow it in the guest, on RHEL in /etc/sysconfig/qemu-ga"
	}
	return text
}

// Is reports whether the refusal is of the target's kind.
func (e *AgentError) Is(target error) bool {
	switch target {
	case ErrAgentBlocked:
		return strings.Contains(e.Message, "has been disabled") && !e.namesFreeze()
	case fs.ErrNotExist:
		return strings.Contains(e.Message, "No such file or directory") || strings.Contains(e.Message, "system cannot find the")
	}
	return false
}

func (e *AgentError) namesFreeze() bool { return strings.Contains(e.Message, "frozen state") }

// agentCall makes a call with parameters, whose refusal comes as a failed request.
func agentCall[T any](ctx context.Context, c *Client, method string, ref VMRef, name string, f form) (T, error) {
	data, err := call[T](ctx, c, method, ref.path("agent", name), f)
	return data, c.Agent.failure(ctx, ref, name, err)
}

// agentQuery makes a call without parameters. Proxmox passes on a refusal of these as a success.
func agentQuery[T any](ctx context.Context, c *Client, method string, ref VMRef, name string) (T, error) {
	reply, err := agentCall[struct{ Result agentResult[T] }](ctx, c, method, ref, name, nil)
	if err == nil && reply.Result.refusal != "" {
		err = c.Agent.refusal(ctx, &AgentError{VM: ref, Call: name, Message: oneLine(guestText(reply.Result.refusal))})
	}
	return reply.Result.value, err
}

// failure picks the agent's own refusals out of the failed requests.
func (s *AgentService) failure(ctx context.Context, ref VMRef, name string, err error) error {
	if e, ok := errors.AsType[*Error](err); ok {
		if message, refused := strings.CutPrefix(e.Message, "Agent error: "); refused {
			return s.refusal(ctx, &AgentError{VM: ref, Call: name, Message: guestText(message)})
		}
	}
	return err
}

const freezeStatusCall = "fsfreeze-status"

// refusal tells an agent that is frozen from one that blocks the call. Newer agents use the same words for both.
func (s *AgentService) refusal(ctx context.Context, refused *AgentError) error {
	frozen := refused.namesFreeze()
	if refused.Is(ErrAgentBlocked) && refused.Call != freezeStatusCall {
		var err error
		frozen, err = s.Frozen(ctx, refused.VM)
		if errors.Is(err, ErrAgentUnavailable) || errors.Is(err, ErrOutcomeUnknown) || Retryable(err) {
			return agentAway("%v: the guest agent refused %s, and did not say whether it is frozen", refused.VM, refused.Call)
		}
	}
	if frozen {
		return agentAway("%v: the guest agent takes no %s while its file systems are frozen, as for a backup",
			refused.VM, refused.Call)
	}
	return refused
}

func agentAway(format string, args ...any) error {
	e := localError(ErrAgentUnavailable, format, args...)
	e.transient = true
	return e
}

type agentResult[T any] struct {
	value   T
	refusal string
}

func (r *agentResult[T]) UnmarshalJSON(data []byte) error {
	var failure struct{ Error struct{ Desc string } }
	if json.Unmarshal(data, &failure) == nil && failure.Error.Desc != "" {
		r.refusal = failure.Error.Desc
		return nil
	}
	return json.Unmarshal(data, &r.value)
}

// guestBytes undoes how Proxmox sends a guest's bytes: one code point for each. Text with a larger code point was
// not sent that way, and is kept.
func guestBytes[S ~string](text S) []byte {
	var data []byte
	for _, r := range string(text) {
		if r > 0xff {
			return []byte(text)
		}
		data = append(data, byte(r))
	}
	return data
}

// guestText is for a name or message, which the agent may also have sent with JSON escapes.
func guestText[S ~string](text S) string {
	if data := guestBytes(text); utf8.Valid(data) {
		return string(data)
	}
	return string(text)
}

// checkAgentText refuses what Proxmox cannot pass to an agent. It measures the agent's command in characters and
// sends it in bytes, so text outside ASCII cuts off the end, and the agent hangs. It also drops an empty value.
func checkAgentText(what, text string) error {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r == 0 || r >= utf8.RuneSelf }) {
		return invalidf("%s must be ASCII and not empty, or Proxmox garbles it; "+
			"to get round that, give /bin/sh a script as its standard input", what)
	}
	return nil
}

// Ping asks whether the agent answers. It needs VM.GuestAgent.Audit.
func (s *AgentService) Ping(ctx context.Context, ref VMRef) error {
	_, err := agentQuery[json.RawMessage](ctx, s.c, http.MethodPost, ref, "ping")
	return err
}

// Frozen reports whether the guest's file systems are frozen, as they are for a moment in a backup, a snapshot or a
// clone. Most other calls then fail with [ErrAgentUnavailable], and are [Retryable]. It needs VM.GuestAgent.Audit.
func (s *AgentService) Frozen(ctx context.Context, ref VMRef) (bool, error) {
	state, err := agentQuery[flexString](ctx, s.c, http.MethodPost, ref, freezeStatusCall)
	return state == "frozen", err
}

// GuestInterface is a network interface as the guest sees it.
type GuestInterface struct {
	// Name is the guest's own, such as "eth0".
	Name string
	// MAC is nil for an interface without one, such as a tunnel.
	MAC net.HardwareAddr
	// Addresses include loopback and link-local ones. The host bits are kept.
	Addresses []netip.Prefix
}

type interfaceRow struct {
	Name      flexString
	MAC       flexString `json:"hardware-address"`
	Addresses []struct {
		IP     flexString `json:"ip-address"`
		Prefix flexInt
	} `json:"ip-addresses"`
}

func (row interfaceRow) guestInterface() GuestInterface {
	nic := GuestInterface{Name: guestText(row.Name)}
	nic.MAC, _ = net.ParseMAC(string(row.MAC))
	for _, a := range row.Addresses {
		ip, err := netip.ParseAddr(string(a.IP))
		if err != nil {
			continue
		}
		bits := ip.BitLen()
		if a.Prefix >= 0 && a.Prefix < flexInt(bits) { // Windows says -1 when it does not know
			bits = int(a.Prefix)
		}
		nic.Addresses = append(nic.Addresses, netip.PrefixFrom(ip, bits))
	}
	return nic
}

// Interfaces lists all of the guest's interfaces, those of containers too: match them to the VM's NICs by MAC.
// It needs VM.GuestAgent.Audit.
func (s *AgentService) Interfaces(ctx context.Context, ref VMRef) ([]GuestInterface, error) {
	rows, err := agentQuery[[]interfaceRow](ctx, s.c, http.MethodGet, ref, "network-get-interfaces")
	return convert(rows, interfaceRow.guestInterface), err
}

// GuestOS describes a guest's operating system. What the guest does not tell is empty.
type GuestOS struct {
	ID            string // such as "debian" or "mswindows"
	Name          string // such as "Debian GNU/Linux"
	PrettyName    string // such as "Debian GNU/Linux 13 (trixie)"
	Version       string // such as "13 (trixie)"
	VersionID     string // such as "13"
	KernelRelease string // on Linux, what "uname -r" prints
	Machine       string // such as "x86_64"
}

// Hostname returns the name that the guest has now. It needs VM.GuestAgent.Audit.
func (s *AgentService) Hostname(ctx context.Context, ref VMRef) (string, error) {
	info, err := agentQuery[map[string]flexString](ctx, s.c, http.MethodGet, ref, "get-host-name")
	return guestText(info["host-name"]), err
}

// OSInfo describes the guest's operating system. It needs VM.GuestAgent.Audit.
func (s *AgentService) OSInfo(ctx context.Context, ref VMRef) (GuestOS, error) {
	info, err := agentQuery[map[string]flexString](ctx, s.c, http.MethodGet, ref, "get-osinfo")
	text := func(key string) string { return guestText(info[key]) }
	return GuestOS{
		ID: text("id"), Name: text("name"), PrettyName: text("pretty-name"), Version: text("version"),
		VersionID: text("version-id"), KernelRelease: text("kernel-release"), Machine: text("machine"),
	}, err
}

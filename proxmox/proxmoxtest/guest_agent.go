package proxmoxtest

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	realPingTime     = 3 * time.Second
	agentCommandTime = 5 * time.Second
	// maxAgentData is the most that a file read, or one stream of a command, returns.
	maxAgentData = 16 << 20
)

func agentRoutes() []route {
	call := func(method, name, privileges string, p params, handle func(*agentSession) (any, error)) route {
		return route{
			method: method, path: "/nodes/{node}/qemu/{vmid}/agent/" + name, params: p, protected: true,
			allow: needsAgent(strings.Fields(privileges)...),
			handle: func(c *Cluster, r *request) (any, error) {
				s, err := c.openAgent(r)
				if err != nil {
					return nil, err
				}
				return handle(s)
			},
		}
	}
	plain := func(method, name, privileges string) route {
		return call(method, name, privileges, nil, func(s *agentSession) (any, error) { return s.passOn("guest-" + name) })
	}
	return []route{
		plain(http.MethodPost, "ping", "Audit"),
		plain(http.MethodGet, "network-get-interfaces", "Audit"),
		plain(http.MethodGet, "get-osinfo", "Audit"),
		plain(http.MethodGet, "get-host-name", "Audit"),
		plain(http.MethodPost, "fsfreeze-status", "Audit FileSystemMgmt"),
		plain(http.MethodPost, "fsfreeze-freeze", "FileSystemMgmt"),
		plain(http.MethodPost, "fsfreeze-thaw", "FileSystemMgmt"),
		call(http.MethodPost, "exec", "Unrestricted", params{
			"command": arrayParam().required(), "input-data": stringParam().maxLen(64 << 10),
		}, (*agentSession).exec),
		call(http.MethodGet, "exec-status", "Unrestricted", params{"pid": intParam().required()}, (*agentSession).execStatus),
		call(http.MethodGet, "file-read", "FileRead", params{
			"file":   stringParam().required(),
			"count":  intParam().between(1, maxAgentData).only(Version91),
			"offset": intParam().atLeast(0).only(Version91),
			"decode": boolParam().only(Version91),
		}, (*agentSession).readFile),
		call(http.MethodPost, "file-write", "FileWrite", params{
			"file": stringParam().required(), "content": stringParam().maxLen(60 << 10).required(), "encode": boolParam(),
		}, (*agentSession).writeFile),
	}
}

// needsAgent is VM.Monitor on 8, and on 9 a named privilege or the one that covers them all.
func needsAgent(privileges ...string) func(*request) error {
	return func(r *request) error {
		if r.c.version == Version84 {
			return needs("/vms/{vmid}", "VM.Monitor")(r)
		}
		var either []string
		for _, name := range privileges {
			either = append(either, "VM.GuestAgent."+name)
		}
		return needsAny("/vms/{vmid}", slices.Compact(append(either, "VM.GuestAgent.Unrestricted"))...)(r)
	}
}

// agentSession is a request to an agent that has just answered a ping.
type agentSession struct {
	*request
	guest *runningGuest
}

func (c *Cluster) openAgent(r *request) (*agentSession, error) {
	v, err := r.vm(r.number("vmid"))
	switch {
	case err != nil:
		return nil, err
	case !v.file.Has("agent"):
		return nil, failf("No QEMU guest agent configured")
	case v.guest == nil:
		return nil, failf("VM %d is not running", v.id)
	}
	s := &agentSession{r, v.guest}
	if v.guest.hasAgent {
		if _, err := s.send("guest-ping", nil, v.guest.pingTime); err == nil {
			return s, nil
		}
	}
	return nil, failf("QEMU guest agent is not running")
}

type agentReply struct {
	Return json.RawMessage `json:"return"`
	Error  *struct {
		Class string `json:"class"`
		Desc  string `json:"desc"`
	} `json:"error"`
}

// send waits for the guest without the cluster's lock.
func (s *agentSession) send(command string, arguments object, limit time.Duration) (reply agentReply, err error) {
	if arguments == nil {
		arguments = object{}
	}
	text, err := json.Marshal(object{"execute": command, "arguments": arguments})
	if err != nil {
		return reply, err
	}
	// Proxmox counts the command in characters and sends it in bytes, so text outside ASCII cuts off its end.
	text = append(text, '\n')
	text = text[:utf8.RuneCount(text)]

	ctx, cancel := context.WithTimeout(s.guest.alive, limit)
	defer cancel()
	answer, err := s.ask(ctx, command, text)
	s.exitIfDead()
	if err != nil || json.Unmarshal(answer, &reply) != nil {
		return reply, failf("VM %s qga command '%s' failed - got timeout", s.text("vmid"), command)
	}
	return reply, nil
}

// passOn serves the commands without parameters. The agent's refusal of one is no failure: it is the result.
func (s *agentSession) passOn(command string) (any, error) {
	reply, err := s.send(command, nil, agentCommandTime)
	if reply.Error != nil {
		return object{"result": object{"error": reply.Error}}, err
	}
	return object{"result": reply.Return}, err
}

func (s *agentSession) run(command string, arguments object, result any) error {
	reply, err := s.send(command, arguments, agentCommandTime)
	switch {
	case err != nil:
		return err
	case reply.Error != nil:
		return failf("Agent error: %s", byteText([]byte(reply.Error.Desc)))
	case result == nil:
		return nil
	}
	return json.Unmarshal(reply.Return, result)
}

// byteText is how Perl sends bytes as JSON: one code point for each.
func byteText(data []byte) string {
	runes := make([]rune, len(data))
	for i, b := range data {
		runes[i] = rune(b)
	}
	return string(runes)
}

// textBytes is how Perl takes text for base64: one byte for each code point, and it dies on a larger one.
func textBytes(text string) ([]byte, error) {
	data := make([]byte, 0, len(text))
	for _, r := range text {
		if r > 0xff {
			return nil, failf("Wide character in subroutine entry")
		}
		data = append(data, byte(r))
	}
	return data, nil
}

func (s *agentSession) exec() (any, error) {
	command := s.values["command"]
	if len(command) == 0 {
		return nil, failf("command or input-data (or both) required")
	}
	arguments := object{"path": command[0], "arg": command[1:], "capture-output": true}
	if s.has("input-data") {
		input, err := textBytes(s.text("input-data"))
		if err != nil {
			return nil, err
		}
		arguments["input-data"] = input
	}
	var result json.RawMessage
	err := s.run("guest-exec", arguments, &result)
	return result, err
}

func (s *agentSession) execStatus() (any, error) {
	var status object
	if err := s.run("guest-exec-status", object{"pid": s.number("pid")}, &status); err != nil {
		return nil, err
	}
	for key, value := range status {
		switch value := value.(type) {
		case bool:
			status[key] = flag(value)
		case string:
			data, _ := base64.StdEncoding.DecodeString(value) // Perl's decoder never fails either
			status[key] = byteText(data)
		}
	}
	return status, nil
}

func (s *agentSession) readFile() (any, error) {
	var handle int
	if err := s.run("guest-file-open", object{"path": s.text("file")}, &handle); err != nil {
		return nil, err
	}
	if offset := s.number("offset"); offset > 0 {
		if err := s.run("guest-file-seek", object{"handle": handle, "offset": offset, "whence": "set"}, nil); err != nil {
			return nil, err
		}
	}
	left := maxAgentData
	if s.has("count") {
		left = s.number("count")
	}
	var content []byte
	total, ended := 0, false
	for left > 0 && !ended {
		var piece struct {
			Data []byte `json:"buf-b64"`
			EOF  bool   `json:"eof"`
		}
		if err := s.run("guest-file-read", object{"handle": handle, "count": min(left, 1<<20)}, &piece); err != nil {
			return nil, err
		}
		total, left, ended = total+len(piece.Data), left-len(piece.Data), piece.EOF
		if s.flagOr("decode", true) {
			content = append(content, piece.Data...)
		} else {
			content = base64.StdEncoding.AppendEncode(content, piece.Data)
		}
	}
	result := object{"content": byteText(content), "bytes-read": total}
	if !ended {
		result["truncated"] = 1
	}
	_, err := s.send("guest-file-close", object{"handle": handle}, agentCommandTime)
	return result, err
}

func (s *agentSession) writeFile() (any, error) {
	encoded := s.text("content")
	if s.flagOr("encode", true) {
		data, err := textBytes(encoded)
		if err != nil {
			return nil, err
		}
		encoded = base64.StdEncoding.EncodeToString(data)
	}
	var handle int
	if err := s.run("guest-file-open", object{"path": s.text("file"), "mode": "wb"}, &handle); err != nil {
		return nil, err
	}
	if err := s.run("guest-file-write", object{"handle": handle, "buf-b64": encoded}, nil); err != nil {
		return nil, err
	}
	return nil, s.run("guest-file-close", object{"handle": handle}, nil)
}

package proxmoxtest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

// scripted is a [Machine] that plays one [Guest]. What it shows follows from the time since it started.
type scripted struct {
	Guest
	hostname string
	started  time.Time
	// silent is set when the agent never starts, and printsNothing when the guest does not even print.
	silent, printsNothing bool
	nics                  []guestNIC

	mu        sync.Mutex
	counter   int
	written   map[string][]byte
	handles   map[int]*openFile
	processes map[int]guestProcess
}

type openFile struct {
	path   string
	data   []byte
	offset int
}

type guestProcess struct {
	GuestCommand
	ends time.Time
}

func (c *Cluster) scriptedMachine(v *vm) *scripted {
	m := &scripted{
		hostname: cmp.Or(v.config["name"], "localhost"), started: time.Now(),
		written: map[string][]byte{}, handles: map[int]*openFile{}, processes: map[int]guestProcess{},
	}
	if v.responsive || v.config["lock"] != "import" { // a VM that only fills its disks uses up no boot of a script
		m.Guest = c.nextBoot(v)
	}
	if c.bootDamage(v) == DamagedTable && v.config["lock"] != "import" {
		m.Outcome = GuestInitramfs
	}
	var seed guestSeed
	if m.OS == "" {
		seed = c.findSeed(v, m.NoAHCI)
	} else {
		seed = m.setUp(c, v)
	}
	stops := m.Outcome.lastWords() != ""
	if m.BootTime == 0 {
		if m.BootTime = c.timing.Boot; stops {
			m.BootTime = max(m.BootTime, time.Second)
		}
	}
	m.printsNothing = m.Outcome == GuestIOError || !v.responsive
	m.silent = m.printsNothing || stops || m.Outcome == GuestNoAgent
	v.responsive = v.responsive && !stops // nothing there obeys a request to shut down
	switch m.Outcome {
	case GuestIOError:
		v.qmpStatus = "io-error"
	case GuestAgentBlocked:
		m.Blocked = slices.Concat(m.Blocked, []string{"guest-exec", "guest-exec-status", "guest-file-open", "guest-get-osinfo"})
	}
	switch {
	case stops || m.Outcome == GuestNoCloudInit:
	case !seed.found:
		m.Outcome = GuestNoSeed
	case !seed.complete:
		m.Outcome = GuestNoMetaData
	}
	m.nics = c.guestNICs(v, m.Guest, seed)
	return m
}

func (m *scripted) finished() bool { return time.Since(m.started) >= m.BootTime }

// until waits for a moment of the boot, and reports whether it came before ctx ended.
func (m *scripted) until(ctx context.Context, moment time.Duration) bool {
	left := moment - time.Since(m.started)
	if left <= 0 {
		return true
	}
	timer := time.NewTimer(left)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

func (m *scripted) Stop() {}

func (m *scripted) Console(ctx context.Context, w io.Writer) {
	end := m.Outcome.lastWords()
	if end == "" {
		for line := range strings.Lines(m.outputLog(true)) {
			end += "[   21.402117] cloud-init[342]: " + line
		}
		end += "\n" + m.hostname + " login: "
	}
	for i, text := range []string{"Loading, please wait...\nBegin: Mounting root file system ...\n", end} {
		if moment := m.BootTime / 2 * time.Duration(i+1); !m.printsNothing && time.Since(m.started) < moment && m.until(ctx, moment) {
			_, _ = io.WriteString(w, strings.ReplaceAll(text, "\n", "\r\n")) // a listener that left ends ctx
		}
	}
	<-ctx.Done()
}

// agentArguments holds the arguments of every command that the API sends.
type agentArguments struct {
	Path   string   `json:"path"`
	Mode   string   `json:"mode"`
	Arg    []string `json:"arg"`
	Input  []byte   `json:"input-data"`
	Buffer []byte   `json:"buf-b64"`
	PID    int      `json:"pid"`
	Handle int      `json:"handle"`
	Count  int      `json:"count"`
	Offset int      `json:"offset"`
}

func (m *scripted) Agent(ctx context.Context, command []byte) ([]byte, error) {
	var call struct {
		Execute   string         `json:"execute"`
		Arguments agentArguments `json:"arguments"`
	}
	// An agent waits for the rest of a command that was cut short.
	if m.silent || json.Unmarshal(command, &call) != nil || !m.until(ctx, m.BootTime/2) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if slices.Contains(m.Blocked, call.Execute) {
		return agentBlocks(call.Execute)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch call.Execute {
	case "guest-ping":
		return agentReturn(object{})
	case "guest-get-host-name":
		return agentReturn(object{"host-name": m.currentHostname()})
	case "guest-get-osinfo":
		return agentReturn(object{
			"id": "debian", "name": "Debian GNU/Linux", "pretty-name": "Debian GNU/Linux 13 (trixie)", "version": "13 (trixie)",
			"version-id": "13", "kernel-release": "6.12.57+deb13-cloud-amd64", "kernel-version": "#1 SMP", "machine": "x86_64",
		})
	case "guest-network-get-interfaces":
		return agentReturn(m.interfaces())
	case "guest-exec":
		return m.exec(call.Arguments)
	case "guest-exec-status":
		return m.execStatus(call.Arguments.PID)
	case "guest-file-open":
		return m.open(call.Arguments)
	}
	return m.useFile(call.Execute, call.Arguments)
}

func agentReturn(value any) ([]byte, error) { return json.Marshal(object{"return": value}) }

func agentRefusal(class, format string, args ...any) ([]byte, error) {
	return json.Marshal(object{"error": object{"class": class, "desc": fmt.Sprintf(format, args...)}})
}

func (m *scripted) file(path string) ([]byte, bool) {
	if data, ok := m.written[path]; ok {
		return data, true
	}
	if text, ok := m.Files[path]; ok && m.finished() {
		return []byte(text), true
	}
	text, ok := m.cloudInitFile(path)
	return []byte(text), ok
}

func (m *scripted) open(a agentArguments) ([]byte, error) {
	data, ok := m.file(a.Path)
	if a.Mode == "wb" {
		data, m.written[a.Path] = nil, nil
	} else if !ok {
		return agentRefusal("GenericError", "failed to open file '%s' (mode: 'r'): %s", a.Path, m.missingFile())
	}
	m.counter++
	m.handles[1000+m.counter] = &openFile{path: a.Path, data: data}
	return agentReturn(1000 + m.counter)
}

func (m *scripted) useFile(command string, a agentArguments) ([]byte, error) {
	f := m.handles[a.Handle]
	if f == nil {
		return agentRefusal("GenericError", "handle '%d' has not been found", a.Handle)
	}
	switch command {
	case "guest-file-seek":
		f.offset = min(a.Offset, len(f.data))
	case "guest-file-read":
		part := f.data[f.offset:min(f.offset+a.Count, len(f.data))]
		f.offset += len(part)
		// As with fread, the end shows only when a read falls short.
		return agentReturn(object{"count": len(part), "buf-b64": append([]byte{}, part...), "eof": len(part) < a.Count})
	case "guest-file-write":
		m.written[f.path] = append(m.written[f.path], a.Buffer...)
	case "guest-file-close":
		delete(m.handles, a.Handle)
	}
	return agentReturn(object{})
}

func (m *scripted) exec(a agentArguments) ([]byte, error) {
	command := append([]string{a.Path}, a.Arg...)
	result, ok := GuestCommand{}, false
	if m.Exec != nil {
		result, ok = m.Exec(command, a.Input)
	}
	if !ok {
		result, ok = m.builtIn(command, a.Input)
	}
	if !ok {
		return agentRefusal("GenericError", "Failed to execute child process “%s” (No such file or directory)", a.Path)
	}
	m.counter++
	m.processes[500+m.counter] = guestProcess{result, time.Now().Add(result.Time)}
	return agentReturn(object{"pid": 500 + m.counter})
}

func (m *scripted) builtIn(command []string, stdin []byte) (GuestCommand, bool) {
	program, args := command[0][strings.LastIndexByte(command[0], '/')+1:], command[1:]
	switch {
	case m.OS == GuestWindows || m.OS == GuestTalos: // they have none of these
	case program == "true", program == "false":
		return GuestCommand{ExitCode: flag(program == "false")}, true
	case program == "echo":
		return GuestCommand{Stdout: strings.Join(args, " ") + "\n"}, true
	case program == "cat" && len(args) == 0:
		return GuestCommand{Stdout: string(stdin)}, true
	case program == "cat":
		if data, ok := m.file(args[0]); ok {
			return GuestCommand{Stdout: string(data)}, true
		}
		return GuestCommand{ExitCode: 1, Stderr: "cat: " + args[0] + ": No such file or directory\n"}, true
	case program == "test" && len(args) == 2 && args[0] == "-e":
		_, ok := m.file(args[1])
		return GuestCommand{ExitCode: flag(!ok)}, true
	case program == "cloud-init" && len(args) > 0 && args[0] == "status" && m.Outcome != GuestNoCloudInit:
		return m.cloudInitStatus(slices.Contains(args, "json") || slices.Contains(args, "--format=json")), true
	}
	return GuestCommand{}, false
}

// execStatus hands out a result once, as the real agent does.
func (m *scripted) execStatus(pid int) ([]byte, error) {
	p, ok := m.processes[pid]
	if !ok {
		return agentRefusal("GenericError", "PID ld does not exist") // the agent's own spelling
	}
	if time.Now().Before(p.ends) {
		return agentReturn(object{"exited": false})
	}
	delete(m.processes, pid)
	status := object{"exited": true, "exitcode": p.ExitCode}
	if p.Signal != 0 {
		status = object{"exited": true, "signal": p.Signal}
	}
	for name, text := range map[string]string{"out": p.Stdout, "err": p.Stderr} {
		if text != "" {
			status[name+"-data"], status[name+"-truncated"] = []byte(text[:min(len(text), maxAgentData)]), len(text) > maxAgentData
		}
	}
	return agentReturn(status)
}

//go:build realguest && linux

package guest_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// qemu is a real machine behind a simulated VM, with the VM's NIC, memory and CD-ROMs. Its network leads nowhere.
type qemu struct {
	t       *testing.T
	process *exec.Cmd
	socket  string

	// turn is held during a command, and guards the three fields below it.
	turn    chan struct{}
	agent   net.Conn
	replies *bufio.Reader
	syncID  int

	mu       sync.Mutex
	printed  bytes.Buffer
	listener io.Writer
}

// startQEMU boots the image with the given root device. The image is never written to.
func startQEMU(t *testing.T, image, root string, boot proxmoxtest.Boot) *qemu {
	dir := t.TempDir()
	q := &qemu{t: t, socket: filepath.Join(dir, "qga"), turn: make(chan struct{}, 1)}
	mac := regexp.MustCompile(`(?i)(?:[0-9a-f]{2}:){5}[0-9a-f]{2}`).FindString(boot.Config["net0"])
	args := []string{
		"-accel", "tcg", "-machine", "pc", "-m", cmp.Or(boot.Config["memory"], "512"), "-nodefaults", "-display", "none",
		"-kernel", filepath.Join(image, "kernel"), "-initrd", filepath.Join(image, "initrd"),
		"-append", "root=" + root + " rw console=ttyS0", "-serial", "stdio", "-device", "virtio-rng-pci",
		"-nic", "user,restrict=on,model=virtio-net-pci,mac=" + mac,
		"-device", "virtio-scsi-pci", "-device", "scsi-hd,drive=root",
		"-drive", "if=none,id=root,format=raw,snapshot=on,file=" + filepath.Join(image, "root.raw"),
		"-chardev", "socket,id=qga,server=on,wait=off,path=" + q.socket,
		"-device", "virtio-serial", "-device", "virtserialport,chardev=qga,name=org.qemu.guest_agent.0",
	}
	for slot, iso := range boot.Media {
		path, device := filepath.Join(dir, slot+".iso"), "ide-cd"
		if strings.HasPrefix(slot, "scsi") {
			device = "scsi-cd"
		}
		if err := os.WriteFile(path, iso, 0o600); err != nil {
			t.Error(err)
		}
		args = append(args, "-device", device+",drive="+slot,
			"-drive", "if=none,media=cdrom,format=raw,readonly=on,id="+slot+",file="+path)
	}
	q.process = exec.Command("qemu-system-x86_64", args...)
	q.process.Stdout, q.process.Stderr = q, q
	q.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a test that times out runs no clean-up
	if err := q.process.Start(); err != nil {
		t.Error(err)
	}
	return q
}

// Write takes the serial port's output.
func (q *qemu) Write(p []byte) (int, error) {
	q.mu.Lock()
	q.printed.Write(p)
	listener := q.listener
	q.mu.Unlock()
	if listener != nil {
		_, _ = listener.Write(p) // it may just have left
	}
	return len(p), nil
}

func (q *qemu) Console(ctx context.Context, w io.Writer) {
	listen := func(w io.Writer) {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.listener = w
	}
	listen(w)
	<-ctx.Done()
	listen(nil)
}

// Agent synchronises before each command, as Proxmox does, and so skips late replies to earlier ones.
func (q *qemu) Agent(ctx context.Context, command []byte) ([]byte, error) {
	select {
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if q.agent == nil {
		conn, err := net.Dial("unix", q.socket)
		if err != nil {
			return nil, err
		}
		q.agent, q.replies = conn, bufio.NewReader(conn)
	}
	deadline, _ := ctx.Deadline()
	q.syncID++
	_, err := fmt.Fprintf(q.agent, `{"execute":"guest-sync-delimited","arguments":{"id":%d}}`+"\n%s", q.syncID, command)
	err = errors.Join(err, q.agent.SetReadDeadline(deadline))
	for err == nil {
		var line []byte
		if line, err = q.replies.ReadBytes('\n'); bytes.HasSuffix(line, fmt.Appendf(nil, "\xff{\"return\": %d}\n", q.syncID)) {
			return q.replies.ReadBytes('\n')
		}
	}
	return nil, err
}

func (q *qemu) Stop() {
	if q.process.Process == nil {
		return
	}
	_ = q.process.Process.Kill()
	_ = q.process.Wait() // it was killed
	q.turn <- struct{}{}
	if q.agent != nil {
		q.agent.Close()
	}
	state := q.process.ProcessState
	q.t.Logf("QEMU used %v of CPU", (state.UserTime() + state.SystemTime()).Round(time.Second))
	if q.t.Failed() {
		q.t.Logf("the console's end:\n%s", q.printed.Bytes()[max(0, q.printed.Len()-12<<10):])
	}
}

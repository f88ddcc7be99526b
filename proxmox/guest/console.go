package guest

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox"
)

// Console listens to a VM's serial port for a boot that has failed. It never types, and keeps only the last few pages.
// It is safe for concurrent use, and a nil Console is one that has seen nothing.
type Console struct {
	target
	stop         context.CancelFunc
	failed, done chan struct{}

	mu sync.Mutex
	// screen is a pointer so that printing a Console does not print what the guest wrote.
	screen *screen
	// trouble says why nobody is listening now.
	trouble string
}

// reattachPause is the least time between attempts. It doubles, since each leaves a task in the cluster's log.
const reattachPause = 2 * time.Second

// Watch attaches to the VM's serial console, and listens until ctx ends or [Console.Close]. Call it right after the
// start: a console shows only what is printed while someone listens. It attaches again if the VM is started later or
// the connection is lost.
//
// It cannot fail. Without a serial port, the VM.Console privilege or a server that lets tokens in, it sees nothing, and
// a diagnosis says why. While it listens, nobody else gets output from that port, and the VM has a "vncproxy" task.
func Watch(ctx context.Context, client *proxmox.Client, ref proxmox.VMRef) *Console {
	c := newConsole(client, ref)
	ctx, c.stop = context.WithCancel(ctx)
	stream, again := c.attach(ctx)
	go c.listen(ctx, stream, again)
	return c
}

func newConsole(client *proxmox.Client, ref proxmox.VMRef) *Console {
	return &Console{
		target: newTarget(client, ref, checkCommandTime), screen: &screen{},
		failed: make(chan struct{}), done: make(chan struct{}),
	}
}

// attach returns the stream, or nil and whether it is worth trying again.
func (c *Console) attach(ctx context.Context) (io.ReadCloser, bool) {
	var stream io.ReadCloser
	cfg, err := c.client.VMs.Config(ctx, c.ref)
	if err == nil && !slices.Contains(slices.Collect(maps.Values(cfg.Serial)), "socket") {
		c.setTrouble("the VM has no serial port (serial0=socket)")
		return nil, false
	}
	if err == nil {
		stream, err = c.client.VMs.Console(ctx, c.ref, proxmox.ConsoleOptions{})
	}
	switch {
	case err == nil:
		c.setTrouble("")
	case errors.Is(err, proxmox.ErrPermission):
		c.setTrouble("that needs the VM.Console privilege")
	case errors.Is(err, proxmox.ErrUnsupported):
		c.setTrouble("API tokens get one only from qemu-server 8.4.7 and 9.1.7")
	case errors.Is(err, proxmox.ErrNotRunning):
		c.setTrouble("the VM was not running")
	case ctx.Err() == nil:
		c.setTrouble(err.Error())
	}
	return stream, err == nil || errors.Is(err, proxmox.ErrNotRunning) || errors.Is(err, proxmox.ErrOutcomeUnknown) ||
		proxmox.Retryable(err)
}

func (c *Console) listen(ctx context.Context, stream io.ReadCloser, again bool) {
	defer close(c.done)
	for pause := reattachPause; again; {
		if stream != nil {
			c.read(stream)
			stream = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if status, err := c.client.VMs.Status(ctx, c.ref); err == nil && status.State == proxmox.VMStopped {
			pause = reattachPause
			continue
		}
		stream, again = c.attach(ctx)
		pause = min(2*pause, time.Minute)
	}
}

func (c *Console) read(stream io.ReadCloser) {
	defer stream.Close()
	buffer := make([]byte, 4<<10)
	for {
		n, err := stream.Read(buffer)
		c.mu.Lock()
		before := c.screen.cause
		if c.screen.write(buffer[:n]); c.screen.cause != before {
			close(c.failed)
		}
		c.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (c *Console) setTrouble(why string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trouble = why
}

// consoleState is what a console has shown so far.
type consoleState struct {
	cause   Cause
	text    Output
	trouble string
}

func (c *Console) consoleState() consoleState {
	if c == nil {
		return consoleState{trouble: "it was not watched"}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return consoleState{c.screen.cause, c.screen.text(), c.trouble}
}

// Failed returns a channel that is closed when the console has shown a failure.
func (c *Console) Failed() <-chan struct{} {
	if c == nil {
		return nil
	}
	return c.failed
}

// Failure returns nil, with no request, unless the console has shown a failure. Then it looks for possible causes and
// returns a [*FailedError].
func (c *Console) Failure(ctx context.Context) error {
	select {
	case <-c.Failed():
	default:
		return nil
	}
	diagnosis := c.explain(ctx, c.consoleState().cause)
	seen := c.consoleState() // by now with the lines that followed
	return &FailedError{VM: c.ref, Cause: seen.cause, Output: seen.text, Diagnosis: diagnosis}
}

// Close stops listening and frees the port. What was seen stays available.
func (c *Console) Close() {
	if c != nil {
		c.stop()
		<-c.done
	}
}

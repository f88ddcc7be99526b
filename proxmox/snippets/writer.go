package snippets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/proxmox"
)

const (
	// maxBytes is the most that Proxmox reads of a snippet. It finds out only when it fails to start the VM.
	maxBytes = 1 << 20
	// maxConnections stays below the ten unfinished logins at which sshd starts to drop connections.
	maxConnections = 8
)

// Writer writes and removes snippets. It is safe for concurrent use. Each call makes its own SSH connection, so there
// is nothing to close.
type Writer struct {
	client   *proxmox.Client
	settings *settings
	slots    *semaphore.Weighted
}

// New returns a Writer for the cluster of client, and makes no network call. It needs a way to log in
// ([WithPrivateKey], [WithAgent] or [WithPassword]) and a way to verify nodes ([WithKnownHosts], [WithHostKey] or
// [WithHostKeyCallback]).
func New(client *proxmox.Client, opts ...Option) (*Writer, error) {
	s := &settings{
		user: "root", port: 22, timeout: time.Minute, dial: new(net.Dialer).DialContext,
		addresses: map[string]string{}, hostKeys: map[string][]ssh.PublicKey{},
	}
	var errs []error
	if client == nil {
		errs = append(errs, errors.New("the Proxmox client is nil"))
	}
	for _, opt := range opts {
		errs = append(errs, opt(s))
	}
	err := errors.Join(errs...)
	if err == nil {
		err = s.complete()
	}
	if err != nil {
		return nil, fmt.Errorf("snippets: %w: %w", proxmox.ErrInvalid, err)
	}
	return &Writer{client, s, semaphore.NewWeighted(maxConnections)}, nil
}

func (s *settings) complete() error {
	var errs []error
	if len(s.signers) == 0 && s.agentSocket == "" && s.password == nil {
		errs = append(errs, errors.New("no way to log in; give WithPrivateKey, WithAgent or WithPassword"))
	}
	if len(s.hostKeys) == 0 && s.knownHosts == nil && s.verify == nil {
		errs = append(errs, errors.New("no way to verify the nodes; give WithKnownHosts or WithHostKey"))
	}
	return errors.Join(errs...)
}

// Format prints no credentials, whatever the verb.
func (w Writer) Format(f fmt.State, _ rune) { fmt.Fprint(f, "snippets.Writer") }

// WriteSnippet puts data in a volume such as "local:snippets/web-1-user.yaml", as node sees it. On shared storage that
// serves every node.
//
// The file appears whole or not at all, and only the SSH user and root may read it. One that already holds data is
// left as it is, so the call is safe to repeat. Proxmox reads at most 1 MiB of a snippet, and more is refused.
func (w *Writer) WriteSnippet(ctx context.Context, node string, volume disks.VolumeID, data []byte) error {
	_, err := w.write(ctx, node, volume, data)
	return err
}

// Distribute makes a snippet available on all of nodes, as a VM needs that may move between them. On shared storage it
// writes once, through the first node that works. Otherwise it writes to each, and returns all the failures.
func (w *Writer) Distribute(ctx context.Context, nodes []string, volume disks.VolumeID, data []byte) error {
	if len(nodes) == 0 {
		return fmt.Errorf("snippets: write %s: %w", volume, invalidf("no nodes given"))
	}
	var errs []error
	for _, node := range nodes {
		shared, err := w.write(ctx, node, volume, data)
		if shared && err == nil {
			return nil
		}
		if errs = append(errs, err); ctx.Err() != nil {
			break
		}
	}
	return errors.Join(errs...)
}

// RemoveSnippet deletes a snippet, and whatever an interrupted write of it left behind. A snippet that does not exist
// is no error. On storage that is not shared, call it for each node that has a copy.
//
// Use it for what you wrote yourself. The API can delete a snippet too, but needs Datastore.Allocate for it, and does
// not see such leftovers.
func (w *Writer) RemoveSnippet(ctx context.Context, node string, volume disks.VolumeID) error {
	_, err := w.atSnippet(ctx, "remove", node, volume, removeFile)
	return err
}

func (w *Writer) write(ctx context.Context, node string, volume disks.VolumeID, data []byte) (shared bool, err error) {
	if len(data) > maxBytes {
		return false, fmt.Errorf("snippets: write %s on %s: %w", volume, node,
			invalidf("%d bytes are more than the 1 MiB that Proxmox reads; use a seed ISO", len(data)))
	}
	return w.atSnippet(ctx, "write", node, volume, func(c *sftp.Client, file string) error { return putFile(c, file, data) })
}

// atSnippet runs do on node with the path of the volume, and reports whether its storage is shared.
func (w *Writer) atSnippet(
	ctx context.Context, verb, node string, volume disks.VolumeID, do func(c *sftp.Client, file string) error,
) (shared bool, err error) {
	file, shared, err := w.locate(ctx, node, volume)
	if err == nil {
		err = w.withSFTP(ctx, node, func(c *sftp.Client) error { return do(c, file) })
	}
	if err != nil {
		return shared, fmt.Errorf("snippets: %s %s on %s: %w", verb, volume, node, err)
	}
	return shared, nil
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", proxmox.ErrInvalid, fmt.Sprintf(format, args...))
}

// snippetName keeps a name inside its directory, and fit for a cicustom value.
var snippetName = regexp.MustCompile(`^snippets/[A-Za-z0-9_][A-Za-z0-9._+@-]{0,219}$`)

func (w *Writer) locate(ctx context.Context, node string, volume disks.VolumeID) (file string, shared bool, err error) {
	if volume.Storage() == "" || !snippetName.MatchString(volume.Name()) {
		return "", false, invalidf(`not a snippet; give "STORAGE:snippets/NAME", with a name of letters, digits, dots and hyphens`)
	}
	config, err := w.client.Storage.Config(ctx, volume.Storage())
	if err != nil {
		return "", false, err
	}
	if !path.IsAbs(config.Path) || !slices.Contains(config.Content, proxmox.ContentSnippets) {
		return "", false, invalidf("storage %s does not take snippets; choose a file-based one, and add Snippets to its content",
			config.Name)
	}
	// Below a mount that is down, the file would land on the node's own disk, and vanish when the mount returns.
	status, err := w.client.Storage.Status(ctx, node, config.Name)
	if err != nil {
		return "", false, err
	}
	if !status.Enabled || !status.Active {
		return "", false, fmt.Errorf(`storage %s is not active on this node; see "pvesm status" there`, config.Name)
	}
	return path.Join(config.Path, subdirectory(config), path.Base(volume.Name())), status.Shared, nil
}

// subdirectory follows the storage's content-dirs option.
func subdirectory(config proxmox.StorageConfig) string {
	if dir, ok := propstr.Get(config.Extra["content-dirs"], "snippets", ""); ok {
		return dir
	}
	return "snippets"
}

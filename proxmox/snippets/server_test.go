package snippets_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pkg/sftp"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
)

// password is also that of root in the folders that .ci/setup/cloudinit.sh unpacks.
const password = "pvekit-test"

type keyPair struct {
	raw     crypto.PrivateKey
	signer  ssh.Signer
	private []byte
	public  string
}

func pair(t *testing.T, raw crypto.PrivateKey) keyPair {
	signer, err := ssh.NewSignerFromKey(raw)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(raw, "")
	require.NoError(t, err)
	return keyPair{raw, signer, pem.EncodeToMemory(block), string(ssh.MarshalAuthorizedKey(signer.PublicKey()))}
}

func newKey(t *testing.T) keyPair {
	_, raw, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	return pair(t, raw)
}

// server is an SSH server on loopback. Like a node, it has host keys of more than one kind.
type server struct {
	address                  string
	storage                  string // the storage's path, as the server sees it
	dir                      string // its snippets directory, as the test sees it
	user, hostKey, otherKind keyPair
	connections, logins      atomic.Int32 // logins counts attempts, and only in process
}

func listen(t *testing.T, root string, handle func(*server, net.Conn)) *server {
	ecdsaKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	dir, err := os.MkdirTemp(filepath.Join(root, os.TempDir()), "storage")
	require.NoError(t, err)
	s := &server{
		address: listener.Addr().String(), storage: strings.TrimPrefix(dir, root), dir: filepath.Join(dir, "snippets"),
		user: newKey(t), hostKey: newKey(t), otherKind: pair(t, ecdsaKey),
	}
	require.NoError(t, os.Mkdir(s.dir, 0o755))

	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			s.connections.Add(1)
			running.Go(func() {
				defer conn.Close()
				handle(s, conn)
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait() // which also shows that the writer closes its connections
		os.RemoveAll(dir)
	})
	return s
}

func inProcess(t *testing.T) *server {
	return listen(t, "", func(s *server, conn net.Conn) { s.serve(conn, func(c ssh.Channel) io.ReadWriteCloser { return c }) })
}

func (s *server) serve(conn net.Conn, wrap func(ssh.Channel) io.ReadWriteCloser) {
	check := func(meta ssh.ConnMetadata, got, want []byte) (*ssh.Permissions, error) {
		if s.logins.Add(1); meta.User() != "root" || !bytes.Equal(got, want) {
			return nil, errors.New("refused")
		}
		return &ssh.Permissions{}, nil
	}
	config := &ssh.ServerConfig{
		PasswordCallback: func(m ssh.ConnMetadata, p []byte) (*ssh.Permissions, error) { return check(m, p, []byte(password)) },
		PublicKeyCallback: func(m ssh.ConnMetadata, k ssh.PublicKey) (*ssh.Permissions, error) {
			return check(m, k.Marshal(), s.user.signer.PublicKey().Marshal())
		},
	}
	config.AddHostKey(s.hostKey.signer)
	config.AddHostKey(s.otherKind.signer)
	_, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	go ssh.DiscardRequests(requests)
	for next := range channels {
		channel, requests, err := next.Accept()
		if err != nil {
			return
		}
		if request := <-requests; request != nil {
			_ = request.Reply(request.Type == "subsystem", nil)
		}
		go ssh.DiscardRequests(requests)
		if files, err := sftp.NewServer(wrap(channel)); err == nil {
			_ = files.Serve()
		}
		channel.Close()
	}
}

// openSSH hands each connection to an sshd of its own, as inetd would.
func openSSH(t *testing.T, root string) *server {
	t.Setenv("TMPDIR", "/tmp")
	ready := make(chan struct{})
	s := listen(t, root, func(s *server, conn net.Conn) {
		<-ready
		socket, err := conn.(*net.TCPConn).File()
		if err != nil {
			t.Error(err)
			return
		}
		defer socket.Close()
		cmd := exec.Command("chroot", root, "/usr/sbin/sshd", "-i", "-e", "-f", s.storage+"/sshd_config")
		cmd.Stdin, cmd.Stdout = socket, socket
		var log strings.Builder
		cmd.Stderr = &log
		_ = cmd.Run() // it fails whenever a client hangs up
		t.Log(log.String())
	})
	for name, data := range map[string][]byte{
		"ed25519": s.hostKey.private, "ecdsa": s.otherKind.private, "authorized_keys": []byte(s.user.public),
		"sshd_config": fmt.Appendf(nil, "HostKey %[1]s/ecdsa\nHostKey %[1]s/ed25519\nAuthorizedKeysFile %[1]s/authorized_keys\n"+
			"PermitRootLogin yes\nStrictModes no\nUsePAM no\nSubsystem sftp /usr/lib/openssh/sftp-server\n", s.storage),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(root, s.storage, name), data, 0o600))
	}
	close(ready)
	return s
}

// onEachServer runs a test in process, and against the OpenSSH of the Debian releases below Proxmox VE 8 and 9.
func onEachServer(t *testing.T, test func(*testing.T, *server)) {
	t.Run("in process", func(t *testing.T) { test(t, inProcess(t)) })
	t.Run("OpenSSH", func(t *testing.T) {
		roots := filepath.SplitList(os.Getenv("PVEKIT_DEBIAN_ROOTS"))
		if len(roots) == 0 {
			t.Skip("needs Debian's sshd: as root, export what .ci/setup/cloudinit.sh prints")
		}
		for _, root := range roots {
			t.Run(filepath.Base(root), func(t *testing.T) { test(t, openSSH(t, root)) })
		}
	})
}

// files returns all that is in the snippets directory, hidden files too.
func (s *server) files(t *testing.T) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(s.dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(s.dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

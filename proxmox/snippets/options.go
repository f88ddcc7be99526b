package snippets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// Option configures a [Writer].
type Option func(*settings) error

type settings struct {
	user      string
	port      int
	timeout   time.Duration
	addresses map[string]string
	dial      func(ctx context.Context, network, address string) (net.Conn, error)

	signers     []ssh.Signer
	agentSocket string
	password    ssh.AuthMethod

	hostKeys   map[string][]ssh.PublicKey
	knownHosts ssh.HostKeyCallback
	verify     ssh.HostKeyCallback
}

// WithUser sets the SSH user. The default is root.
func WithUser(name string) Option {
	return func(s *settings) error {
		if s.user = strings.TrimSpace(name); s.user == "" || strings.HasSuffix(s.user, "@pam") {
			return errors.New(`WithUser needs the name of a Linux account, such as "root", without a realm`)
		}
		return nil
	}
}

// WithPrivateKey logs in with a key in PEM or OpenSSH form. The passphrase is empty for a key that has none. Several
// keys are tried in order, then the agent's, then the password.
func WithPrivateKey(key []byte, passphrase string) Option {
	return func(s *settings) error {
		key := bytes.TrimSpace(withoutMark(key))
		signer, err := ssh.ParsePrivateKey(key)
		if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked && passphrase != "" {
			signer, err = ssh.ParsePrivateKeyWithPassphrase(key, []byte(passphrase))
		}
		if err != nil {
			return fmt.Errorf("WithPrivateKey needs the contents of a private key file, and its passphrase if any: %w", err)
		}
		s.signers = append(s.signers, signer)
		return nil
	}
}

func withoutMark(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

// WithAgent logs in with the keys of the SSH agent on a Unix socket, usually that in SSH_AUTH_SOCK.
func WithAgent(socket string) Option {
	return func(s *settings) error {
		if s.agentSocket = socket; socket == "" {
			return errors.New("WithAgent got no socket; is an SSH agent running, and SSH_AUTH_SOCK set?")
		}
		return nil
	}
}

// WithPassword logs in with a password.
func WithPassword(password string) Option {
	return func(s *settings) error {
		if password == "" {
			return errors.New("WithPassword got an empty password")
		}
		s.password = ssh.Password(password)
		return nil
	}
}

// WithHostKey trusts one key for a node: the text of a file such as its /etc/ssh/ssh_host_ed25519_key.pub, or a line
// from ssh-keyscan. It may be repeated. A node with such keys is verified against them alone.
func WithHostKey(node, publicKey string) Option {
	return func(s *settings) error {
		key, _, _, _, err := ssh.ParseAuthorizedKey(withoutMark([]byte(publicKey)))
		if err != nil {
			return fmt.Errorf(`WithHostKey for %s needs a public key such as "ssh-ed25519 AAAA..."`, node)
		}
		s.hostKeys[nodeKey(node)] = append(s.hostKeys[nodeKey(node)], key)
		return nil
	}
}

// WithKnownHosts trusts the keys in OpenSSH known_hosts files, which [New] reads. A node is looked up by the address
// that is dialled.
func WithKnownHosts(files ...string) Option {
	return func(s *settings) (err error) {
		if s.knownHosts, err = knownhosts.New(files...); err != nil {
			return fmt.Errorf("WithKnownHosts: %w", err)
		}
		return nil
	}
}

// WithHostKeyCallback verifies host keys in a way of your own, such as by certificate. It takes the place of
// [WithKnownHosts].
func WithHostKeyCallback(verify ssh.HostKeyCallback) Option {
	return func(s *settings) error {
		s.verify = verify
		return nil
	}
}

// WithAddress says where a node's SSH server is, as "host" or "host:port". Without it, the node's address in the
// cluster's status is used, which needs Sys.Audit on / and may be on a network that only the nodes reach.
func WithAddress(node, address string) Option {
	return func(s *settings) error {
		address := strings.TrimSpace(address)
		if address == "" || strings.ContainsAny(address, "/@ ") {
			return fmt.Errorf(`WithAddress for %s needs "host" or "host:port", without a scheme or a user`, node)
		}
		s.addresses[nodeKey(node)] = address
		return nil
	}
}

func nodeKey(node string) string { return strings.ToLower(strings.TrimSpace(node)) }

// WithPort sets the port for addresses that name none. The default is 22.
func WithPort(port int) Option {
	return func(s *settings) error {
		if s.port = port; port < 1 || port > 65535 {
			return fmt.Errorf("WithPort needs 1 to 65535, not %d", port)
		}
		return nil
	}
}

// WithDialer opens the connections to nodes, for example through a jump host or a proxy.
func WithDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return func(s *settings) error {
		if s.dial = dial; dial == nil {
			return errors.New("WithDialer got nil")
		}
		return nil
	}
}

// WithTimeout limits each SSH connection, from dialling to its last byte. The default is a minute.
func WithTimeout(timeout time.Duration) Option {
	return func(s *settings) error {
		if s.timeout = timeout; timeout <= 0 {
			return errors.New("WithTimeout needs a positive time")
		}
		return nil
	}
}

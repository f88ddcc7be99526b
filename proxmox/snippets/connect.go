package snippets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/pvekit/pvekit/proxmox"
)

// ErrLogin means that a node refused the SSH credentials.
var ErrLogin = errors.New("the SSH login was refused")

// withSFTP runs do over a fresh connection to node.
func (w *Writer) withSFTP(ctx context.Context, node string, do func(*sftp.Client) error) error {
	address, err := w.address(ctx, node)
	if err != nil {
		return err
	}
	if err := w.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.slots.Release(1)

	ctx, cancel := context.WithTimeout(ctx, w.settings.timeout)
	defer cancel()
	err = w.settings.session(ctx, node, address, do)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("SSH to %s did not finish: %w", address, ctx.Err())
	}
	return err
}

// session ties its connections to ctx, since the SSH and SFTP libraries stop waiting only when those close.
func (s *settings) session(ctx context.Context, node, address string, do func(*sftp.Client) error) error {
	conn, err := s.dial(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("%w; if the node's SSH server is elsewhere, say so with WithAddress", err)
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })

	client, err := s.login(ctx, conn, node, address)
	if err != nil {
		return err
	}
	defer client.Close()
	files, err := sftp.NewClient(client)
	if err != nil {
		return fmt.Errorf("start SFTP; does sshd have the subsystem, and is the user's shell silent? %w", err)
	}
	return do(files)
}

func (s *settings) login(ctx context.Context, conn net.Conn, node, address string) (*ssh.Client, error) {
	config := &ssh.ClientConfig{User: s.user}
	config.HostKeyCallback, config.HostKeyAlgorithms = s.hostKeyCheck(node, address)

	// The library tries only one method of a kind, so the keys and the agent's keys must be one.
	signers, agentErr := s.allSigners(ctx)
	if len(signers) > 0 {
		config.Auth = append(config.Auth, ssh.PublicKeys(signers...))
	}
	if s.password != nil {
		config.Auth = append(config.Auth, s.password)
	}
	c, channels, requests, err := ssh.NewClientConn(conn, address, config)
	switch {
	case err == nil:
		return ssh.NewClient(c, channels, requests), nil
	case strings.Contains(err.Error(), "unable to authenticate"), strings.Contains(err.Error(), "authentication failures"):
		return nil, errors.Join(fmt.Errorf("%w for %s at %s; check the user, and its authorized_keys or password: %w",
			ErrLogin, s.user, address, err), agentErr)
	}
	return nil, fmt.Errorf("SSH to %s: %w", address, err)
}

// allSigners returns the given keys even when the agent fails, since one of them may do.
func (s *settings) allSigners(ctx context.Context) ([]ssh.Signer, error) {
	if s.agentSocket == "" {
		return s.signers, nil
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", s.agentSocket)
	if err != nil {
		return s.signers, fmt.Errorf("reach the SSH agent: %w", err)
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	signers, err := agent.NewClient(conn).Signers()
	if err == nil && len(signers) == 0 {
		err = errors.New(`the SSH agent has no keys; load one with "ssh-add"`)
	}
	return slices.Concat(s.signers, signers), err
}

func (w *Writer) address(ctx context.Context, node string) (string, error) {
	host, given := w.settings.addresses[nodeKey(node)]
	if !given {
		status, err := w.client.Cluster.Status(ctx)
		if err != nil {
			return "", fmt.Errorf("find the node's address, which WithAddress can give instead: %w", err)
		}
		i := slices.IndexFunc(status.Members, func(m proxmox.ClusterMember) bool { return nodeKey(m.Name) == nodeKey(node) })
		if i < 0 || !status.Members[i].Addr.IsValid() {
			return "", errors.New("the cluster reports no address for the node; give one with WithAddress")
		}
		host = status.Members[i].Addr.String()
	}
	if _, _, err := net.SplitHostPort(host); err == nil {
		return host, nil
	}
	return net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(w.settings.port)), nil
}

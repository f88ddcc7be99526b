package snippets_test

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/pvekit/pvekit/proxmox/snippets"
)

type options = []snippets.Option

func windows(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }

func startAgent(t *testing.T, keys ...keyPair) (socket string) {
	keyring := agent.NewKeyring()
	for _, key := range keys {
		require.NoError(t, keyring.Add(agent.AddedKey{PrivateKey: key.raw}))
	}
	dir, err := os.MkdirTemp("", "agent") // the path of t.TempDir can be too long for a socket
	require.NoError(t, err)
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	require.NoError(t, err)
	t.Cleanup(func() {
		listener.Close()
		os.RemoveAll(dir)
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = agent.ServeAgent(keyring, conn)
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

func knownHosts(t *testing.T, host string, key keyPair) snippets.Option {
	file := filepath.Join(t.TempDir(), "known_hosts")
	require.NoError(t, os.WriteFile(file, []byte(host+" "+key.public), 0o600))
	return snippets.WithKnownHosts(file)
}

func TestEachWayToLogIn(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		client, stranger := api(t, s), newKey(t)
		locked, err := ssh.MarshalPrivateKeyWithPassphrase(s.user.raw, "", []byte("phrase"))
		require.NoError(t, err)
		wrongKey := snippets.WithPrivateKey(stranger.private, "")
		for way, opts := range map[string]options{
			"key saved on Windows":   {snippets.WithPrivateKey([]byte(windows(string(s.user.private))), "")},
			"key with passphrase":    {snippets.WithPrivateKey(pem.EncodeToMemory(locked), "phrase")},
			"agent after wrong key":  {wrongKey, snippets.WithAgent(startAgent(t, s.user))},
			"key beside dead agent":  {snippets.WithPrivateKey(s.user.private, ""), snippets.WithAgent(filepath.Join(s.dir, "none"))},
			"password after its key": {wrongKey, snippets.WithPassword(password)},
		} {
			w := newWriter(t, client, s, append(opts, snippets.WithHostKey("pve1", s.hostKey.public))...)
			require.NoError(t, w.WriteSnippet(t.Context(), "pve1", local, []byte(way)), way)
			assert.Equal(t, way, s.files(t)[name])
		}
	})
}

func TestARefusedLoginSaysSoWithoutTheCredentials(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		client := api(t, s)
		for want, opts := range map[string]options{
			"for root at": {snippets.WithPassword("hunter2")},
			"for ops at":  {snippets.WithPrivateKey(s.user.private, ""), snippets.WithUser("ops")},
			"ssh-add":     {snippets.WithAgent(startAgent(t))},
		} {
			w := newWriter(t, client, s, append(opts, snippets.WithHostKey("pve1", s.hostKey.public))...)
			err := w.WriteSnippet(t.Context(), "pve1", local, nil)
			require.ErrorIs(t, err, snippets.ErrLogin)
			assert.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "hunter2")
			assert.Equal(t, strings.Repeat("snippets.Writer", 3), fmt.Sprintf("%v%+v%#v", w, *w, w))
		}
	})
}

func TestAnyOneOfTheHostsKeysIsEnough(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		client, host := api(t, s), knownhosts.Normalize(s.address)
		for i, trust := range (options{
			knownHosts(t, host, s.hostKey),
			knownHosts(t, knownhosts.HashHostname(host), s.otherKind),
			snippets.WithHostKey("PVE1", windows(s.hostKey.public)),
			snippets.WithHostKey("pve1", host+" "+s.otherKind.public),
		}) {
			assert.NoError(t, newWriter(t, client, s, trust, snippets.WithPassword(password)).WriteSnippet(t.Context(), "pve1", local, nil), i)
		}
	})
}

func TestAnUntrustedHostGetsNoCredentials(t *testing.T) {
	onEachServer(t, func(t *testing.T, s *server) {
		client, host, stranger := api(t, s), knownhosts.Normalize(s.address), newKey(t)
		for name, opts := range map[string]options{
			"changed key":      {knownHosts(t, host, stranger)},
			"unknown host":     {knownHosts(t, "other.example", s.hostKey)},
			"another node's":   {snippets.WithHostKey("pve2", s.hostKey.public)},
			"pin beats a file": {snippets.WithHostKey("pve1", stranger.public), knownHosts(t, host, s.hostKey)},
			"callback":         {snippets.WithHostKeyCallback(ssh.FixedHostKey(stranger.signer.PublicKey()))},
		} {
			err := newWriter(t, client, s, append(opts, snippets.WithPassword(password))...).WriteSnippet(t.Context(), "pve1", local, nil)
			require.ErrorIs(t, err, snippets.ErrHostKey, name)
			assert.ErrorContains(t, err, "SHA256:")
		}
		assert.Zero(t, s.logins.Load())
		assert.Empty(t, s.files(t))
	})
}

func TestANodeIsDialledAtItsAddress(t *testing.T) {
	s := inProcess(t)
	client := api(t, s)
	status, err := client.Cluster.Status(t.Context())
	require.NoError(t, err)
	for want, opts := range map[string]options{
		net.JoinHostPort(status.Members[1].Addr.String(), "22"): nil,
		"pve2.example:2222":  {snippets.WithAddress("pve2", " pve2.example\n"), snippets.WithPort(2222)},
		"[2001:db8::2]:22":   {snippets.WithAddress("pve2", "2001:db8::2")},
		"[2001:db8::3]:22":   {snippets.WithAddress("pve2", "[2001:db8::3]")},
		"[2001:db8::2]:2200": {snippets.WithAddress("pve2", "[2001:db8::2]:2200"), snippets.WithPort(2222)},
	} {
		var got string
		w, err := snippets.New(client, s.access(append(opts, snippets.WithDialer(func(_ context.Context, _, address string) (net.Conn, error) {
			got = address
			return nil, errors.New("not dialled")
		}))...)...)
		require.NoError(t, err)
		require.ErrorContains(t, w.WriteSnippet(t.Context(), "pve2", local, nil), "not dialled")
		assert.Equal(t, want, got)
	}
}

func TestNewReportsEveryBadOption(t *testing.T) {
	s := inProcess(t)
	_, err := snippets.New(api(t, s))
	assert.Regexp(t, `no way to log in.*\n.*no way to verify`, err)

	_, err = snippets.New(nil,
		snippets.WithUser("root@pam"), snippets.WithPrivateKey([]byte("hunter2"), "hunter2"), snippets.WithAgent(""),
		snippets.WithPassword(""), snippets.WithHostKey("pve1", "hunter2"), snippets.WithKnownHosts(filepath.Join(s.dir, "none")),
		snippets.WithAddress("pve1", "ssh://pve1"), snippets.WithPort(0), snippets.WithDialer(nil), snippets.WithTimeout(0))
	require.Error(t, err)
	assert.Len(t, strings.Split(err.Error(), "\n"), 11)
	assert.NotContains(t, err.Error(), "hunter2")
}

package snippets

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// ErrHostKey means that a node's host key is unknown or not the trusted one. No credentials were sent to it.
var ErrHostKey = errors.New("the SSH host key is not trusted")

// hostKeyCheck returns how to verify node, and which kinds of key to ask it for. A node has several keys, and would
// otherwise show one of another kind than the one on record.
func (s *settings) hostKeyCheck(node, address string) (ssh.HostKeyCallback, []string) {
	verify, known := s.trust(node, address)
	return func(host string, remote net.Addr, key ssh.PublicKey) error {
		if err := verify(host, remote, key); err != nil {
			return fmt.Errorf("%w (%w): it is %s %s; if that matches \"ssh-keygen -lf\" of a key in /etc/ssh on the node, "+
				"add it to known_hosts or WithHostKey", ErrHostKey, err, key.Type(), ssh.FingerprintSHA256(key))
		}
		return nil
	}, preferring(known)
}

func (s *settings) trust(node, address string) (verify ssh.HostKeyCallback, known []ssh.PublicKey) {
	pinned := s.hostKeys[nodeKey(node)]
	switch {
	case len(pinned) == 0 && s.verify != nil:
		return s.verify, nil
	case len(pinned) == 0 && s.knownHosts != nil:
		// The peer's address is a proxy's with WithDialer, and need not even be TCP, which the library insists on.
		check := func(host string, _ net.Addr, key ssh.PublicKey) error { return s.knownHosts(host, &net.TCPAddr{}, key) }
		return check, keysOnRecord(check, address)
	}
	return func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if !slices.ContainsFunc(pinned, func(k ssh.PublicKey) bool { return bytes.Equal(k.Marshal(), key.Marshal()) }) {
			return fmt.Errorf("none of the %d keys given for the node", len(pinned))
		}
		return nil
	}, pinned
}

// keysOnRecord shows check a key that nobody has. Its refusal is the library's only way to list a host's keys.
func keysOnRecord(check ssh.HostKeyCallback, address string) (keys []ssh.PublicKey) {
	nobody, err := ssh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	if err != nil {
		return nil
	}
	if refusal, ok := errors.AsType[*knownhosts.KeyError](check(address, nil, nobody)); ok {
		for _, want := range refusal.Want {
			keys = append(keys, want.Key)
		}
	}
	return keys
}

// preferring puts the algorithms of keys first. The others follow, so that a mismatch is reported with a fingerprint.
func preferring(keys []ssh.PublicKey) (algorithms []string) {
	if len(keys) == 0 {
		return nil
	}
	for _, key := range keys {
		if key.Type() == ssh.KeyAlgoRSA {
			algorithms = append(algorithms, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256)
		} else {
			algorithms = append(algorithms, key.Type())
		}
	}
	return append(algorithms, ssh.SupportedAlgorithms().HostKeys...)
}

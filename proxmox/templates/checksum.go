package templates

import (
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
)

const maxChecksumFile = 4 << 20

// newHash goes by the length of a checksum that has been parsed.
func newHash(sum proxmox.Checksum) hash.Hash {
	switch len(sum) / 2 {
	case md5.Size:
		return md5.New()
	case sha1.Size:
		return sha1.New()
	case sha256.Size224:
		return sha256.New224()
	case sha512.Size384:
		return sha512.New384()
	case sha512.Size:
		return sha512.New()
	}
	return sha256.New()
}

func sumOf(h hash.Hash) proxmox.Checksum { return proxmox.Checksum(hex.EncodeToString(h.Sum(nil))) }

// knownSum is a checksum that took some work to learn.
type knownSum struct {
	sum proxmox.Checksum
	at  time.Time
}

// checksum finds out which file the image is. A checksum file is not read again within maxAge.
func (m *Manager) checksum(ctx context.Context, i Image, maxAge time.Duration) (proxmox.Checksum, error) {
	if i.Checksum != "" {
		return i.Checksum, nil
	}
	key, state, learn := [2]string{i.ChecksumFile, i.String()}, "", i.listedChecksum
	if i.ChecksumFile == "" {
		info, err := os.Stat(i.Path)
		if err != nil {
			return "", provision.Permanent(err)
		}
		state = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
		key, learn = [2]string{i.Path, state}, i.computedChecksum
	}
	m.mu.Lock()
	known, ok := m.sums[key]
	m.mu.Unlock()
	if ok && (state != "" || time.Since(known.at) < maxAge) {
		return known.sum, nil
	}
	sum, err := learn(ctx)
	if err != nil {
		return "", err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sums[key] = knownSum{sum, time.Now()}
	return sum, nil
}

func (i Image) computedChecksum(ctx context.Context) (proxmox.Checksum, error) {
	src, err := i.open(ctx)
	if err != nil {
		return "", err
	}
	defer src.close()
	_, err = io.Copy(io.Discard, src)
	return sumOf(src.hash), err
}

func (i Image) listedChecksum(ctx context.Context) (proxmox.Checksum, error) {
	list := Image{Path: i.ChecksumFile, HTTPClient: i.HTTPClient, MaxSize: maxChecksumFile}
	if isURL(i.ChecksumFile) {
		list.URL, list.Path = i.ChecksumFile, ""
	}
	text, err := list.readAll(ctx)
	if errors.Is(err, ErrBadImage) {
		err = fmt.Errorf("it is not a regular file of at most %s: %w", list.MaxSize, proxmox.ErrInvalid)
	}
	if err != nil {
		return "", fmt.Errorf("the checksum file %s: %w", list, err)
	}
	sum, err := findChecksum(string(text), i.String())
	if err != nil {
		return "", provision.Permanent(fmt.Errorf("the checksum file %s %w", list, err))
	}
	return sum, nil
}

func (i Image) readAll(ctx context.Context) ([]byte, error) {
	src, err := i.open(ctx)
	if err != nil {
		return nil, err
	}
	defer src.close()
	return io.ReadAll(src)
}

var (
	gnuLine = regexp.MustCompile(`^\\?([[:xdigit:]]{32,128})(?:\s+\*?(.+))?$`)
	bsdLine = regexp.MustCompile(`^\\?(?i:MD5|SHA-?1|SHA(?:2?-)?(?:224|256|384|512))\s*\((.+)\)\s*=\s*([[:xdigit:]]+)$`)
)

// findChecksum returns the strongest checksum that a list gives for a file. It passes over every other line, such as a
// comment or the frame of a signature.
func findChecksum(text, name string) (proxmox.Checksum, error) {
	if strings.ContainsRune(text, 0) {
		return "", fmt.Errorf("is not UTF-8 text: %w", proxmox.ErrInvalid)
	}
	var exact, inFolder, unnamed []proxmox.Checksum
	count := 0
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(text, "\ufeff"), func(r rune) bool { return r == '\n' || r == '\r' }) {
		sum, file := parseChecksumLine(strings.TrimSpace(line))
		switch {
		case sum == "":
			continue
		case file == "" || file == "-":
			unnamed = append(unnamed, sum)
		case path.Clean(file) == name:
			exact = append(exact, sum)
		case path.Base(strings.ReplaceAll(file, `\`, "/")) == name:
			inFolder = append(inFolder, sum)
		}
		count++
	}
	switch {
	case len(exact) > 0:
		return strongest(exact, name)
	case len(inFolder) > 0:
		return strongest(inFolder, name)
	case count > 0 && len(unnamed) == count:
		return strongest(unnamed, name)
	}
	return "", fmt.Errorf("has %d checksums, and none for %q: %w", count, name, proxmox.ErrInvalid)
}

func parseChecksumLine(line string) (sum proxmox.Checksum, file string) {
	var digits string
	if match := gnuLine.FindStringSubmatch(line); match != nil {
		digits, file = match[1], match[2]
	} else if match := bsdLine.FindStringSubmatch(line); match != nil {
		digits, file = match[2], match[1]
	}
	sum, _ = proxmox.ParseChecksum(digits) // one of another length is no checksum
	return sum, file
}

func strongest(sums []proxmox.Checksum, name string) (best proxmox.Checksum, err error) {
	for _, sum := range sums {
		if len(sum) > len(best) {
			best = sum
		}
	}
	for _, sum := range sums {
		if len(sum) == len(best) && sum != best {
			return "", fmt.Errorf("has different checksums for %q, so give the right one as Checksum: %w", name, proxmox.ErrInvalid)
		}
	}
	return best, nil
}

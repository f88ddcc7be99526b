package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/provision"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
	"github.com/pvekit/pvekit/proxmox/templates"
)

// packer is a program that packs and unpacks, and the window that its file asks of a decompressor.
type packer struct {
	program, level, extension string
	window                    float64
}

func benchXZ(ctx context.Context, s sizes) ([]row, error) {
	return packer{"xz", "-0", ".xz", 256 << 10}.bench(ctx, s)
}

func benchZstd(ctx context.Context, s sizes) ([]row, error) {
	return packer{"zstd", "-3", ".zst", 2 << 20}.bench(ctx, s)
}

func (p packer) bench(ctx context.Context, s sizes) ([]row, error) {
	dir, err := os.MkdirTemp("", "pvekit-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	packed := filepath.Join(dir, "disk.raw"+p.extension)
	if err := p.writeImage(ctx, packed, s.imageBytes); err != nil {
		return nil, err
	}
	return p.compare(ctx, s, packed)
}

// writeImage packs a disk of 64 pieces, of which two hold data: half random bytes, and half repeats. Each kind of piece
// is packed once, since both formats allow streams to be joined.
func (p packer) writeImage(ctx context.Context, path string, size int64) error {
	pack := func(piece []byte) ([]byte, error) {
		cmd := exec.CommandContext(ctx, p.program, "-c", p.level)
		cmd.Stdin = bytes.NewReader(piece)
		return cmd.Output()
	}
	piece := make([]byte, size/64)
	empty, emptyErr := pack(piece)
	random := rand.NewChaCha8([32]byte{})
	for block := range slices.Chunk(piece, 16<<10) {
		_, _ = random.Read(block[:len(block)/2])
		copy(block[len(block)/2:], block)
	}
	data, dataErr := pack(piece)
	return errors.Join(emptyErr, dataErr, os.WriteFile(path, slices.Concat(empty, data, data, bytes.Repeat(empty, 61)), 0o600))
}

// compare makes a template of a packed file in both ways, one run after the other, each on a cluster of its own.
func (p packer) compare(ctx context.Context, s sizes, packed string) ([]row, error) {
	sum, err := sumFile(packed)
	if err != nil {
		return nil, err
	}
	var ours, byHand cost
	var heap float64
	_, err = simulate(imageCluster(s), func(a access) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		stop := watchHeap()
		ours, err = measure(func() error {
			spec := templates.Spec{Name: "ours", Image: templates.Image{Path: packed, Checksum: sum}, Storage: "ceph"}
			_, err := templates.New(client, "bench").Ensure(ctx, spec)
			return err
		})
		heap = stop()
		return err
	})
	if err != nil {
		return nil, err
	}
	_, err = simulate(imageCluster(s), func(a access) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		var programCPU time.Duration
		byHand, err = measure(func() (err error) {
			programCPU, err = p.byHand(ctx, client, packed)
			return err
		})
		byHand.cpu += float64(programCPU)
		return err
	})
	what := fmt.Sprintf("%d MiB, %s: ", s.imageBytes>>20, p.program)
	return []row{
		{what + "time", seconds, ours.time, byHand.time, "by hand", 1.2},
		{what + "CPU time", seconds, ours.cpu, byHand.cpu, "by hand", 0},
		{what + "peak live heap", kibibytes, heap, 64<<20 + p.window, "limit", 1},
	}, err
}

func imageCluster(s sizes) proxmoxtest.Config {
	cfg := proxmoxtest.Demo()
	cfg.Timing = s.cluster().Timing
	return cfg
}

// byHand checks the file, unpacks it with the format's own program, uploads it and makes the template. It returns the
// program's CPU time.
func (p packer) byHand(ctx context.Context, client *proxmox.Client, packed string) (time.Duration, error) {
	if _, err := sumFile(packed); err != nil {
		return 0, err
	}
	file, err := os.Create(strings.TrimSuffix(packed, p.extension) + ".unpacked")
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	unpack := exec.CommandContext(ctx, p.program, "-d", "-c", packed)
	if p.program == "zstd" { // xz leaves holes unasked
		unpack.Args = append(unpack.Args, "--sparse")
	}
	unpack.Stdout = file
	if err := unpack.Run(); err != nil {
		return 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	volume, err := client.Storage.Upload(ctx, proxmox.Upload{
		Node: "pve1", Storage: "cephfs", Content: proxmox.ContentImport, Name: "disk.raw", Body: file, Size: info.Size(),
	})
	if err == nil {
		_, err = provision.New(client, "bench").EnsureTemplate(ctx, provision.Spec{Name: "by-hand", Source: provision.Image{Volume: volume}})
	}
	return unpack.ProcessState.UserTime() + unpack.ProcessState.SystemTime(), err
}

func sumFile(path string) (proxmox.Checksum, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return proxmox.Checksum(fmt.Sprintf("%x", hash.Sum(nil))), err
}

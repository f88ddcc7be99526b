package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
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

func benchImage(ctx context.Context, s sizes) (rows []row, err error) {
	dir, err := os.MkdirTemp("", "pvekit-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	raw := filepath.Join(dir, "disk.raw")
	if err := writeImage(raw, s.imageBytes); err != nil {
		return nil, err
	}
	for _, p := range []packer{{"xz", "-0", ".xz", 256 << 10}, {"zstd", "-3", ".zst", 2 << 20}} {
		if out, err := exec.CommandContext(ctx, p.program, "-q", "-k", p.level, raw).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%s: %w %s", p.program, err, out)
		}
		more, err := p.compare(ctx, s, raw+p.extension)
		if err != nil {
			return nil, err
		}
		rows = append(rows, more...)
	}
	return rows, nil
}

// writeImage makes a disk that is empty but for a fortieth, as Talos's is. Its data is half random, half repeats.
func writeImage(path string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	random, piece := rand.NewChaCha8([32]byte{}), make([]byte, 16<<10)
	for at := int64(4096); at < size/40 && err == nil; at += int64(len(piece)) {
		_, _ = random.Read(piece[:len(piece)/2])
		copy(piece[len(piece)/2:], piece)
		_, err = file.WriteAt(piece, at)
	}
	return errors.Join(err, file.Truncate(size), file.Close())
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

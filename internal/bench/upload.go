package main

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// zeros is a file that costs next to nothing to read, so that no disk hides the client's own work.
type zeros struct{}

func (zeros) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	return len(p), nil
}

func benchUpload(ctx context.Context, s sizes) ([]row, error) {
	hash := sha256.New()
	if _, err := io.Copy(hash, io.NewSectionReader(zeros{}, 0, s.uploadBytes)); err != nil {
		return nil, err
	}
	u := proxmox.Upload{
		Node: "pve1", Storage: "local", Content: proxmox.ContentISO, Name: "zeros.iso",
		Body: zeros{}, Size: s.uploadBytes, Checksum: proxmox.Checksum(hex.EncodeToString(hash.Sum(nil))),
	}
	cfg := s.cluster()
	cfg.Timing.Task = 0 // bare net/http awaits no task
	var ours, bare cost
	h, err := simulate(cfg, func(a access) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		hc := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: a.roots()}}}
		ours, bare, err = alternate(s.rounds, func() error {
			_, err := client.Storage.Upload(ctx, u)
			return err
		}, func() error { return bareUpload(ctx, hc, a, u) })
		return err
	})
	if err == nil {
		err = allSucceeded(h.Tasks)
	}
	what := fmt.Sprintf("%d MiB: ", s.uploadBytes>>20)
	return []row{
		{what + "time", milliseconds, ours.time, bare.time, "net/http", 1.1},
		{what + "CPU time", milliseconds, ours.cpu, bare.cpu, "net/http", 0},
		{what + "bytes allocated", kibibytes, ours.bytes, 2 << 20, "limit", 1},
	}, err
}

func allSucceeded(tasks []proxmoxtest.Task) error {
	for _, task := range tasks {
		if task.ExitStatus != "OK" {
			return fmt.Errorf("%s ended with %q", task.UPID, task.ExitStatus)
		}
	}
	return nil
}

// bareUpload is the request alone: no check before it, no wait and no listing after it.
func bareUpload(ctx context.Context, hc *http.Client, a access, u proxmox.Upload) error {
	head := "--boundary\r\nContent-Disposition: form-data; name=\"filename\"; filename=\"" + u.Name + "\"\r\n" +
		"Content-Type: application/octet-stream\r\n\r\n"
	tail := "\r\n--boundary--"
	target := fmt.Sprintf("%s/api2/json/nodes/%s/storage/%s/upload?content=%s&checksum-algorithm=sha256&checksum=%s",
		a.URL, u.Node, u.Storage, u.Content, u.Checksum)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target,
		io.MultiReader(strings.NewReader(head), io.NewSectionReader(u.Body, 0, u.Size), strings.NewReader(tail)))
	if err != nil {
		return err
	}
	req.ContentLength = int64(len(head)+len(tail)) + u.Size
	req.Header.Set("Content-Type", "multipart/form-data; boundary=boundary")
	req.Header.Set("Authorization", "PVEAPIToken="+a.TokenID+"="+a.Secret)
	resp, err := hc.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the bare upload got %s", resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

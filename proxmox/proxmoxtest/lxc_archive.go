package proxmoxtest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest/internal/qmconf"
)

// ContainerArchive returns a small .tar.gz file that the simulator takes for a container template, to upload or to serve.
// It holds only an os-release file with that ID, such as "debian" or "alpine", and is of no use to LXC.
func ContainerArchive(osID string) []byte {
	var out bytes.Buffer
	release := "ID=" + osID + "\n"
	packer := gzip.NewWriter(&out)
	files := tar.NewWriter(packer)
	// Writing to memory cannot fail.
	_ = files.WriteHeader(&tar.Header{Name: "./etc/os-release", Mode: 0o644, Size: int64(len(release))})
	_, _ = io.WriteString(files, release)
	_ = files.Close()
	_ = packer.Close()
	return out.Bytes()
}

// The first bytes of the formats for which the standard library has no decoder.
const (
	zstdMagic = "\x28\xb5\x2f\xfd"
	xzMagic   = "\xfd7zXZ\x00"
)

// smallFiles returns a template's files by name, each cut to 64 KiB. One whose bytes the cluster did not keep, or cannot
// decode, has none. It fails for a file that is not of the format in its name.
func smallFiles(template *volume) (files map[string][]byte, ok bool) {
	if template.data == nil {
		return nil, true
	}
	var stream io.Reader = bytes.NewReader(template.data)
	switch path.Ext(template.name) {
	case ".zst":
		return nil, bytes.HasPrefix(template.data, []byte(zstdMagic))
	case ".xz":
		return nil, bytes.HasPrefix(template.data, []byte(xzMagic))
	case ".bz2":
		stream = bzip2.NewReader(stream)
	case ".gz":
		unpacked, err := gzip.NewReader(stream)
		if err != nil {
			return nil, false
		}
		stream = unpacked
	}
	files = map[string][]byte{}
	for entries := tar.NewReader(io.LimitReader(stream, 64*mib)); ; {
		header, err := entries.Next()
		if err != nil {
			return files, errors.Is(err, io.EOF)
		}
		files[path.Clean(header.Name)], _ = io.ReadAll(io.LimitReader(entries, 64*kib)) // Next reports a failure
	}
}

var osReleaseID = regexp.MustCompile(`(?m)^ID="?(\w+)`)

// unpack adds to a new container's config what the server learns from its template.
func (w *worker) unpack(template *volume, vmid int, f *qmconf.File) error {
	files, ok := smallFiles(template)
	if !ok {
		return tarFailure(template, vmid, f.On("unprivileged"))
	}
	if _, isImage := files["oci-layout"]; isImage && w.c.version != Version84 {
		w.logf("Detected OCI archive")
		takeImageConfig(files, f)
	}
	id, _, _ := strings.Cut(path.Base(template.name), "-")
	if m := osReleaseID.FindSubmatch(slices.Concat(files["etc/os-release"], files["usr/lib/os-release"])); m != nil {
		id = string(m[1])
	}
	if !slices.Contains(f.Schema.Enum("ostype"), id) {
		id = "unmanaged"
	}
	f.Props["ostype"] = cmp.Or(f.Props["ostype"], id)
	f.Props["arch"] = cmp.Or(f.Props["arch"], "amd64")
	w.logf("Detected container architecture: %s", f.Props["arch"])
	return nil
}

func tarFailure(template *volume, vmid int, unprivileged bool) error {
	option := map[string]string{".gz": "-z ", ".bz2": "-j ", ".xz": "-J ", ".zst": "--zstd "}[path.Ext(template.name)]
	prefix := ""
	if unprivileged {
		prefix = "lxc-usernsexec -m u:0:100000:65536 -m g:0:100000:65536 -- "
	}
	return failf("command '%star xpf - %s--totals --one-file-system -p --sparse --numeric-owner --acls --xattrs "+
		"'--xattrs-include=user.*' '--xattrs-include=security.capability' '--warning=no-file-ignored' "+
		"'--warning=no-xattr-write' -C /var/lib/lxc/%d/rootfs --skip-old-files --anchored --exclude './dev/*'' "+
		"failed: exit code 2", prefix, option, vmid)
}

// imageConfig is the blob of an OCI image that says how to run it. No other blob has an architecture.
type imageConfig struct {
	Architecture string
	Config       struct {
		Entrypoint, Cmd, Env   []string
		WorkingDir, StopSignal string
	}
}

// takeImageConfig replaces what the request gave. An image that runs no init has its network managed by the host.
func takeImageConfig(files map[string][]byte, f *qmconf.File) {
	var image imageConfig
	for _, name := range slices.Sorted(maps.Keys(files)) {
		var blob imageConfig
		if json.Unmarshal(files[name], &blob) == nil && blob.Architecture != "" {
			image = blob
		}
	}
	run := image.Config
	if command := slices.Concat(run.Entrypoint, run.Cmd); len(command) > 0 && command[0] != "/sbin/init" {
		f.Props["entrypoint"], f.Props["cmode"] = strings.Join(command, " "), "console"
		for _, key := range f.Keys() {
			if nic := f.Option(key); qmconf.Family(key) == "net" && !nic.Has("host-managed") {
				nic["host-managed"] = "1"
				f.Props[key] = qmconf.PrintContainerNet(nic)
			}
		}
	}
	if len(run.Env) > 0 {
		f.Props["env"] = strings.Join(run.Env, "\x00")
	}
	if run.WorkingDir != "" {
		f.Props[qmconf.RawKey] = "lxc.init.cwd: " + run.WorkingDir + "\n"
	}
	f.Props[qmconf.RawKey] += "lxc.signal.halt: " + cmp.Or(run.StopSignal, "SIGTERM")
}

package proxmoxtest

import (
	"bytes"
	"cmp"
	"compress/bzip2"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"path"
	"strings"
)

// ServeURL says what the nodes get when they download a URL. They never use the network: any other URL is a 404. Nil
// data withdraws the URL. An OCI image to pull is served as "docker://" and its reference with the tag.
func (c *Cluster) ServeURL(url string, data []byte) {
	c.enter()
	defer c.leave()
	c.urls[url] = bytes.Clone(data)
}

// QCOW2 returns a small file that the simulator takes for a qcow2 image of that virtual size, to upload or to serve. It
// is only a header, and of no use to QEMU.
func QCOW2(virtualSizeBytes int64) []byte {
	image := make([]byte, 512)
	copy(image, "QFI\xfb\x00\x00\x00\x03")
	binary.BigEndian.PutUint64(image[24:], uint64(virtualSizeBytes))
	return image
}

func downloadRoutes() []route {
	source := params{"url": stringParam().pattern(`https?://.*`).required(), "verify-certificates": boolParam()}
	download := fileParams()
	download["compression"] = stringParam()
	maps.Copy(download, source)
	return []route{
		{method: "GET", path: "/nodes/{node}/query-url-metadata", allow: mayUseNetwork, params: source,
			handle: (*Cluster).urlMetadata},
		{method: "POST", path: storagePath + "/download-url", params: download, handle: (*Cluster).download,
			allow: func(r *request) error {
				return cmp.Or(r.require(r.expand("/storage/{storage}"), "Datastore.AllocateTemplate"), mayUseNetwork(r))
			}},
	}
}

func mayUseNetwork(r *request) error {
	if r.require("/", "Sys.Audit", "Sys.Modify") != nil && !r.can(r.expand("/nodes/{node}"), "Sys.AccessNetwork") {
		return deniedf("")
	}
	return nil
}

func (c *Cluster) urlMetadata(r *request) (any, error) {
	data := c.urls[r.text("url")]
	if data == nil {
		return nil, failf("invalid server response: '404 Not Found'")
	}
	address, _, _ := strings.Cut(r.text("url"), "?")
	return object{"filename": path.Base(address), "size": len(data), "mimetype": "application/octet-stream"}, nil
}

func (r *request) downloadStorage(content string) (*storage, error) {
	s, err := r.c.activeStorage(r.node.Name, r.text("storage"))
	switch {
	case err != nil:
		return nil, err
	case !s.fileBased():
		return nil, failf("can't upload to storage type '%s', not a file based storage!", s.Type)
	case !s.holds(content):
		return nil, failf("storage '%s' is not configured for content-type '%s'", s.Name, content)
	}
	return s, nil
}

func (c *Cluster) download(r *request) (any, error) {
	s, err := r.downloadStorage(r.text("content"))
	if err != nil {
		return nil, err
	}
	v, err := r.incomingVolume(r.node.Name, s)
	if err != nil {
		return nil, err
	}
	return r.forkDownload(v), nil
}

func (r *request) forkDownload(v *volume) string {
	return r.fork("download", path.Base(v.name), func(w *worker) error {
		if r.has("compression") && v.content != "iso" {
			return failf("decompression not supported for %s", v.content)
		}
		w.logf("downloading %s to %s", r.text("url"), v.path())
		if existing := v.stored(); existing != nil {
			return r.acceptExisting(w, existing)
		}
		return r.fetch(w, v)
	})
}

// acceptExisting ends a download whose file is there already: well only if it has the checksum.
func (r *request) acceptExisting(w *worker, v *volume) error {
	if !r.has("checksum") {
		return failf("refusing to override existing file '%s'", v.path())
	}
	got := v.sha256
	if algorithm := r.text("checksum-algorithm"); algorithm != "sha256" {
		got = spoolOf(algorithm, v.data).checksum()
	}
	if !strings.EqualFold(got, r.text("checksum")) {
		w.logf("calculating checksum of existing file...")
		return failf("checksum mismatch: got '%s' != expect '%s', aborting", got, r.text("checksum"))
	}
	w.logf("calculating checksum of existing file...OK, got correct file already, no need to download")
	return nil
}

func (r *request) fetch(w *worker, v *volume) error {
	data := w.c.urls[r.text("url")]
	if data == nil {
		w.logf("HTTP request sent, awaiting response... 404 Not Found")
		return failf("download failed: exit code 8")
	}
	w.logf("HTTP request sent, awaiting response... 200 OK\nLength: %d [application/octet-stream]", len(data))
	for percent := 25; percent <= 100; percent += 25 {
		if err := w.work(0.25); err != nil {
			return err
		}
		w.logf("%6dK ........ ........ ........ ........%3d%% 32.0M 0s", len(data)*(percent-25)/100/1024, percent)
	}
	file := spoolOf(r.text("checksum-algorithm"), data)
	if err := file.verify(w, r.text("checksum")); err != nil {
		return err
	}
	temporary := fmt.Sprintf("%s.tmp_dwnl.%d", v.path(), w.task.pid)
	if r.has("compression") {
		unpacked, err := decompress(r.text("compression"), temporary, data)
		if err != nil {
			return err
		}
		file = spoolOf("", unpacked)
	}
	if err := file.fill(w, v, temporary); err != nil {
		return failf("failed to verify file: %v", err)
	}
	if !v.storeFile() {
		return failf("download failed: exit code 3")
	}
	w.logf("download of '%s' to '%s' finished", r.text("url"), v.path())
	return nil
}

// decompress leaves lzo and zst data as it is, for want of a decoder in the standard library.
func decompress(method, file string, data []byte) (unpacked []byte, err error) {
	var reader io.Reader = bytes.NewReader(data)
	switch method {
	case "gz":
		reader, err = gzip.NewReader(reader)
	case "bz2":
		reader = bzip2.NewReader(reader)
	case "lzo", "zst":
	default:
		return nil, failf("no decompression method found")
	}
	if err == nil {
		unpacked, err = io.ReadAll(io.LimitReader(reader, 64*mib+1))
	}
	if err != nil {
		program := map[string]string{"gz": "zcat", "bz2": "bzcat -q"}[method]
		return nil, failf("command '%s %s' failed: exit code 1", program, file)
	}
	if int64(len(unpacked)) > 64*mib {
		return nil, failf("decompression failed: the simulator unpacks at most 64 MiB")
	}
	return unpacked, nil
}

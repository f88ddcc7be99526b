package proxmox

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/pvekit/pvekit/disks"
	"github.com/pvekit/pvekit/internal/transport"
)

// Compression is a format that a node can unpack while it downloads an ISO.
type Compression string

// The formats that Proxmox unpacks.
const (
	CompressionGzip  Compression = "gz"
	CompressionZstd  Compression = "zst"
	CompressionBzip2 Compression = "bz2"
	CompressionLZO   Compression = "lzo"
)

// Download describes a file that a node fetches by itself.
type Download struct {
	Node    string  // that fetches the file
	Storage string  // that takes the file
	Content Content // ContentISO, ContentImport or ContentContainerTemplate
	Name    string  // normalised as for an [Upload]
	URL     string  // http or https. Its password and query are never printed here, but stay in the task's log on the node

	// Checksum is that of the file as it is fetched. With one, downloading an uncompressed file again succeeds;
	// without, an existing file is an [ErrExists].
	Checksum    Checksum
	Compression Compression // only for ContentISO
	Insecure    bool        // the node does not verify the URL's certificate
}

// download is a Download without its methods.
type download Download

func (d Download) redacted() download {
	d.URL = transport.RedactURL(d.URL)
	return download(d)
}

// Format prints the fields, but not the user, password and query of the URL.
func (d Download) Format(state fmt.State, verb rune) {
	_, _ = fmt.Fprintf(state, fmt.FormatString(state, verb), d.redacted())
}

// LogValue hides from a log what [Download.Format] does.
func (d Download) LogValue() slog.Value { return slog.AnyValue(d.redacted()) }

// Volume returns the ID that the file will have.
func (d Download) Volume() (disks.VolumeID, error) {
	name, err := storedName(d.Content, d.Name)
	if err != nil {
		return "", err
	}
	return fileVolume(d.Storage, d.Content, name), nil
}

// Download starts a download. It needs Datastore.AllocateTemplate on the storage and Sys.AccessNetwork on the node.
func (s *StorageService) Download(ctx context.Context, d Download) (UPID, error) {
	f, err := d.form()
	if err != nil {
		return "", err
	}
	return s.c.startTask(ctx, http.MethodPost, nodePath(d.Node, "storage", d.Storage, "download-url"), f)
}

func (d Download) form() (form, error) {
	name, err := storedName(d.Content, d.Name)
	if err != nil {
		return nil, err
	}
	source, f, err := urlForm(d.URL, d.Insecure)
	if err != nil {
		return nil, err
	}
	packed := compressedName.MatchString(source.Path)
	switch {
	case d.Content == ContentImport && (packed || d.Compression != ""):
		return nil, invalidf("%s is compressed: %s", name, unpackAdvice)
	case d.Content != ContentISO && d.Compression != "":
		return nil, invalidf("Proxmox unpacks only ISOs, so leave Compression unset for %s", name)
	case d.Content == ContentISO && packed && d.Compression == "":
		return nil, invalidf("the URL for %s names a compressed file: set Compression, if it is gz, zst, bz2 or lzo", name)
	}
	f.set("content", string(d.Content)).set("filename", name).text("compression", string(d.Compression))
	return f, d.Checksum.addTo(f)
}

// urlForm never quotes the URL, which may be signed.
func urlForm(text string, insecure bool) (*url.URL, form, error) {
	// With a blank in it, nothing could tell where the URL ends in the task's log.
	text = strings.ReplaceAll(transport.Trim(text), " ", "%20")
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, nil, invalidf("the URL to fetch must be a valid one that starts with http:// or https://")
	}
	f := form{}.set("url", u.Scheme+text[strings.IndexByte(text, ':'):])
	if insecure {
		f.set("verify-certificates", "0")
	}
	return u, f, nil
}

// RemoteFile is what a web server says about a file. Any field may be missing.
type RemoteFile struct {
	Name     string     // the file's name, without a directory
	Size     disks.Size // its length
	MIMEType string     // such as "application/octet-stream"
}

// InspectDownload has a node ask for the headers of a download's URL. Only Node, URL and Insecure are used.
func (s *StorageService) InspectDownload(ctx context.Context, d Download) (RemoteFile, error) {
	_, f, err := urlForm(d.URL, d.Insecure)
	if err != nil {
		return RemoteFile{}, err
	}
	type reply struct {
		Filename, MIMEType flexString
		Size               flexInt
	}
	r, err := get[reply](ctx, s.c, nodePath(d.Node, "query-url-metadata"), f)
	return RemoteFile{Name: string(r.Filename), Size: disks.Size(r.Size), MIMEType: string(r.MIMEType)}, err
}

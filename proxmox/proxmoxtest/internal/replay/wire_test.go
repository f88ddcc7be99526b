package replay

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pvekit/pvekit/proxmox/proxmoxtest"
)

// request is what goes on the wire: the first bytes, a pause, and the rest.
type request struct {
	first, rest []byte
	pause       time.Duration
	// repeat sends it that many times more, on one connection.
	repeat int
}

type answer struct {
	status             int
	reason, connection string
	body               any
	took               time.Duration
}

const boundary = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789ab" // as long as the recorded one

var (
	longValue = regexp.MustCompile(`^<(\d+) times x>$`)
	lateBy    = regexp.MustCompile(`([\d.]+) s late`)
)

func (p *player) compose(e exchange) request {
	header := p.credentials(e.Auth)
	target, body := "/api2/json"+p.translate(e.Path), []byte(p.encodeForm(e))
	inBody := e.Method == http.MethodPost || e.Method == http.MethodPut || e.Wire == "parameters in the body"
	if (!inBody || e.Parts != nil) && len(body) > 0 {
		target, body = target+"?"+string(body), nil
	}
	switch {
	case e.Parts != nil:
		body = p.encodeParts(e)
		header.Set("Content-Type", "multipart/form-data; boundary="+boundary)
	case e.Encoding == "json":
		body, _ = json.Marshal(e.Form)
		header.Set("Content-Type", "application/json")
	case len(body) > 0:
		header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	header.Set("Content-Length", strconv.Itoa(len(body)))
	if name, value, isHeader := strings.Cut(e.Wire, ": "); isHeader {
		header.Set(name, value)
	}
	switch e.Wire {
	case "quoted boundary":
		header.Set("Content-Type", `multipart/form-data; boundary="`+boundary+`"`)
	case "Transfer-Encoding: chunked":
		header.Del("Content-Length")
		body = fmt.Appendf(nil, "%x\r\n%s\r\n0\r\n\r\n", len(body), body)
	}
	head := bytes.NewBufferString(e.Method + " " + target + " HTTP/1.1\r\nHost: pve\r\n")
	_ = header.Write(head)
	head.WriteString("\r\n")
	cut, pause := interruption(e, body)
	return request{
		first: append(head.Bytes(), body[:cut]...), rest: body[cut:], pause: pause,
		repeat: map[string]int{"request number 100 on one connection": 99}[e.Note],
	}
}

// interruption says where the recorded client paused in the body, and for how long.
func interruption(e exchange, body []byte) (cut int, pause time.Duration) {
	if m := lateBy.FindStringSubmatch(e.Note); m != nil {
		pause, _ = time.ParseDuration(m[1] + "s")
	}
	switch e.Wire {
	case "Expect: 100-continue":
		if strings.Contains(e.Note, "after 1 s") {
			return 0, time.Second
		}
		return 0, 7 * time.Second
	case "6 s pause inside the file data":
		return len(body) / 2, 6 * time.Second
	case "pause inside the file part header":
		return bytes.Index(body, []byte("\r\nContent-Type")), 100 * time.Millisecond
	case "part headers, file data and closing boundary in three writes":
		return bytes.LastIndex(body, []byte("\r\n\r\n")) + 4, 100 * time.Millisecond
	case "final CRLF in a separate, later write":
		return len(body) - 2, pause
	case "no final CRLF, last byte in a separate, later write":
		return len(body) - 1, pause
	}
	return len(body), 0
}

func (p *player) credentials(auth string) http.Header {
	token := func(text string) http.Header { return http.Header{"Authorization": {"PVEAPIToken=" + text}} }
	id, secret := p.cluster.Token()
	cookie := http.Header{"Cookie": {"PVEAuthCookie=" + url.QueryEscape(p.secrets["<TICKET>"])}}
	switch auth {
	case "":
		return token(id + "=" + secret)
	case "none":
		return http.Header{}
	case "token with a wrong secret":
		return token(id + "=00000000-0000-0000-0000-000000000000")
	case "unknown token id":
		return token("sdk@pve!nope=" + secret)
	case "malformed token":
		return token("nonsense")
	case "token of an unknown user":
		return token("nobody@pve!tok=" + secret)
	case "malformed ticket":
		cookie.Set("Cookie", "PVEAuthCookie=nonsense")
	case "ticket, wrong CSRF token":
		cookie.Set("CSRFPreventionToken", "00000000:nonsense")
	case "ticket and CSRF token":
		cookie.Set("CSRFPreventionToken", p.secrets["<CSRF-TOKEN>"])
	case "ticket", "expired ticket":
	default:
		id = strings.TrimPrefix(auth, "token ")
		return token(id + "=" + p.secrets[id])
	}
	return cookie
}

func (p *player) encodeForm(e exchange) string {
	if e.Wire == "description=a;b" {
		return e.Wire
	}
	for _, file := range e.Parts { // binds the checksum, which the form may hold
		p.content(file)
	}
	form := url.Values{}
	for _, name := range slices.Sorted(maps.Keys(e.Form)) {
		values, repeated := e.Form[name].([]any)
		if !repeated {
			values = []any{e.Form[name]}
		}
		for _, value := range values {
			form.Add(name, p.formValue(name, fmt.Sprint(value)))
		}
	}
	return form.Encode()
}

func (p *player) formValue(name, value string) string {
	if m := longValue.FindStringSubmatch(value); m != nil {
		n, _ := strconv.Atoi(m[1])
		return strings.Repeat("x", n)
	}
	switch {
	case value == "<TICKET>":
		return p.secrets[value]
	case name == "since":
		return strconv.FormatInt(p.lastUpload.Unix(), 10)
	}
	return p.translate(value)
}

// content stands in for a recorded file, of which only size and digest are known.
func (p *player) content(file part) []byte {
	if file.Filename == "" {
		return []byte(p.translate(file.Value))
	}
	data := bytes.Repeat([]byte{'x'}, file.Size)
	if file.Size == 196616 { // the one qcow2 image, of 64 MiB
		copy(data, proxmoxtest.QCOW2(64<<20))
	}
	if strings.HasPrefix(file.Filename, "tiny.") {
		copy(data, proxmoxtest.ContainerArchive("alpine"))
	}
	if file.Size < 1<<20 {
		p.actual[file.SHA256] = fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return data
}

func (p *player) encodeParts(e exchange) []byte {
	var body bytes.Buffer
	for _, part := range e.Parts {
		headers := []string{`Content-Disposition: form-data; name="` + part.Name + `"`}
		if part.Filename != "" {
			headers = []string{headers[0] + `; filename="` + part.Filename + `"`, "Content-Type: application/octet-stream"}
		}
		if part.Headers != nil {
			headers = part.Headers
		}
		fmt.Fprintf(&body, "--%s\r\n%s\r\n\r\n", boundary, strings.Join(headers, "\r\n"))
		body.Write(p.content(part))
		body.WriteString("\r\n")
	}
	body.WriteString("--" + boundary + "--")
	if !strings.HasPrefix(e.Wire, "no final CRLF") {
		body.WriteString("\r\n")
	}
	return body.Bytes()
}

// link is a connection that was last answered on at a time.
type link struct {
	*tls.Conn
	in   *bufio.Reader
	used time.Time
}

// connect reuses the node's last connection while that is safe, since handshakes would double the test's time.
func (p *player) connect(node string, fresh bool) (*link, error) {
	if kept, ok := p.links.LoadAndDelete(node); ok && !fresh && time.Since(kept.(*link).used) < 4*time.Second {
		return kept.(*link), nil
	}
	transport := p.cluster.HTTPClient().Transport.(*http.Transport)
	raw, err := transport.DialContext(p.t.Context(), "tcp", strings.TrimPrefix(p.cluster.NodeURL(node), "https://"))
	if err != nil {
		return nil, err
	}
	transport.TLSClientConfig.ServerName = node
	conn := tls.Client(raw, transport.TLSClientConfig)
	return &link{Conn: conn, in: bufio.NewReader(conn)}, nil
}

// send returns status 0 when the connection was closed without an answer.
func (p *player) send(node string, r request) (a answer) {
	conn, err := p.connect(node, r.repeat > 0)
	if err != nil {
		return answer{reason: err.Error()}
	}
	start := time.Now()
	for range r.repeat + 1 {
		var writing sync.WaitGroup
		writing.Go(func() { // the server may hang up first, and still have answered
			_, _ = conn.Write(r.first)
			time.Sleep(r.pause)
			_, _ = conn.Write(r.rest)
		})
		a = readAnswer(conn.in)
		a.took = time.Since(start)
		writing.Wait()
	}
	if conn.used = time.Now(); a.connection == "Keep-Alive" {
		p.links.Store(node, conn)
	}
	return a
}

func readAnswer(in *bufio.Reader) answer {
	resp, err := http.ReadResponse(in, nil)
	if err != nil {
		return answer{}
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	a := answer{status: resp.StatusCode, reason: resp.Status[4:], connection: resp.Header.Get("Connection")}
	if resp.Close {
		a.connection = "close"
	}
	if decode(body, &a.body) != nil {
		a.body = string(body)
	}
	return a
}

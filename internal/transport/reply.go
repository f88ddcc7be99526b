package transport

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

// The statuses with which Proxmox reports on a request that it forwarded.
const (
	StatusHopUnreachable = 595 // the next hop could not be connected
	StatusHopFailed      = 599 // the last of the range; from 596 on, the request may have arrived
)

// Reply is a complete answer, of any status.
type Reply struct {
	Status   int
	Reason   string // the HTTP reason phrase, where Proxmox puts the error
	Body     []byte
	Location string // of a redirect, which is never followed
	Host     *Host

	// Redact removes from text the secrets that the request carried, in case the server repeated them.
	Redact func(text string) string

	login   bool       // it answers the login that the request needed, not the request
	renewed bool       // it is a 401, and the next request will carry other credentials
	buffers *sync.Pool // takes Body back; nil for a small one
}

// StatusError carries a reply where only an error fits.
type StatusError struct{ Reply *Reply }

func (e *StatusError) Error() string {
	return fmt.Sprintf("%d %s", e.Reply.Status, e.Reply.Redact(e.Reply.Reason))
}

// OK reports whether the status is a success.
func (r *Reply) OK() bool { return r.Status >= 200 && r.Status < 300 }

// Transient reports whether the status comes from the way to the handler, and may pass.
func (r *Reply) Transient() bool {
	switch r.Status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return r.renewed || (r.Status >= StatusHopUnreachable && r.Status <= StatusHopFailed)
}

// NotRun reports whether the status alone proves that no handler saw the request.
func (r *Reply) NotRun() bool {
	switch r.Status {
	case http.StatusUnauthorized, http.StatusTooManyRequests, StatusHopUnreachable:
		return true
	}
	return r.login
}

// BodyFunc is a result for [Reply.Decode] that gets the whole body, JSON or not. It must copy what it keeps.
type BodyFunc func(body []byte) error

// ErrNoData means that a success did not come from Proxmox's handler: it is JSON, but lacks what that always sends.
var ErrNoData = errors.New(`it has no "data"`)

// Decode stores the reply's data in the value that out points to. Null leaves it as it is.
func (r *Reply) Decode(out any) error {
	_, err := r.decode(out)
	return err
}

// DecodeRequired is [Reply.Decode] for an endpoint whose data is never null.
func (r *Reply) DecodeRequired(out any) error {
	null, err := r.decode(out)
	if err == nil && null {
		return ErrNoData
	}
	return err
}

func (r *Reply) decode(out any) (null bool, err error) {
	if read, ok := out.(BodyFunc); ok {
		return false, read(r.Body)
	}
	if err := r.checkEnvelope(); err != nil {
		return false, err
	}
	// Decoding in place reads a large reply once, where a json.RawMessage would read it twice.
	envelope := struct {
		Data any `json:"data"`
	}{out}
	err = json.Unmarshal(r.Body, &envelope)
	return envelope.Data == nil, err
}

// checkEnvelope makes sure that the body is an object with the member "data".
func (r *Reply) checkEnvelope() error {
	if bytes.HasPrefix(r.Body, []byte(`{"data":`)) {
		return nil
	}
	var members map[string]json.RawMessage
	err := json.Unmarshal(r.Body, &members)
	if _, notJSON := errors.AsType[*json.SyntaxError](err); notJSON && len(r.Body) > 0 {
		return err
	}
	if members["data"] == nil {
		return ErrNoData
	}
	return nil
}

func newReply(h *Host, resp *http.Response, req Request, g grant) *Reply {
	return &Reply{
		Status:   resp.StatusCode,
		Reason:   strings.TrimSpace(strings.TrimPrefix(resp.Status, strconv.Itoa(resp.StatusCode))),
		Location: resp.Header.Get("Location"),
		Host:     h,
		Redact:   redactor(req, g),
		login:    req.anonymous,
	}
}

// Release lets a later reply use the memory of Body, which is then gone. Calling it is optional.
func (r *Reply) Release() {
	if r.buffers != nil {
		r.buffers.Put(new(r.Body))
	}
	r.Body, r.buffers = nil, nil
}

// smallBody is the length up to which a body gets memory of its own. The replies beyond it are lists that grow with
// the cluster, and a fleet reads them again for every VM.
const smallBody = 8 << 10

// readBody reads at most limit bytes, and refuses a longer body. The length is negative when it is unknown.
func (r *Reply) readBody(body io.Reader, length, limit int64, buffers *sync.Pool) error {
	if length <= limit {
		if length < 0 || length > smallBody {
			r.buffers = buffers
			if used, ok := buffers.Get().(*[]byte); ok {
				r.Body = (*used)[:0]
			}
		}
		buf := bytes.NewBuffer(r.Body)
		buf.Grow(int(max(length, 0)) + bytes.MinRead)
		if n, err := buf.ReadFrom(io.LimitReader(body, limit+1)); n <= limit {
			r.Body = buf.Bytes()
			return err
		}
	}
	return fmt.Errorf("%w: the limit is %d bytes, and WithMaxReplySize raises it", errReplyTooLarge, limit)
}

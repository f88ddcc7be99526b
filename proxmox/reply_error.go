package proxmox

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/pvekit/pvekit/internal/transport"
)

const maxMessage = 2000

// notDispatched is a 501 from before any handler. Old servers use that status for internal failures too.
var notDispatched = regexp.MustCompile(`(?i)not implemented|not available|too large|chunked|unexpected content`)

func requestError(req transport.Request) *Error {
	path, _ := url.PathUnescape(req.Path)
	return &Error{Method: req.Method, Path: path}
}

// failureError describes a request that got no reply.
func failureError(req transport.Request, err error) *Error {
	failure, _ := errors.AsType[*transport.Failure](err)
	e := requestError(req)
	e.cause = failure.Err
	e.Message = oneLine(failure.Error())
	e.NotRun = !failure.Sent
	e.transient = failure.Transient()
	credentials, noCredentials := errors.AsType[*transport.CredentialsError](err)
	switch {
	case failure.Untrusted():
		e.mark(ErrCertificate, "")
	case errors.Is(err, transport.ErrRequestTooLarge):
		e.mark(ErrInvalid, "")
	case noCredentials:
		e.mark(ErrUnauthorized, "")
		e.transient = credentials.FromSource && !errors.Is(credentials.Err, ErrUnauthorized)
	case failure.Unreachable():
		e.mark(ErrNodeUnreachable, "")
	}
	if failure.Sent && !req.Repeatable() {
		e.markUnknown()
	}
	return e
}

// replyError describes a reply that is not a success. It goes by the status first, so a body of any kind will do.
func replyError(req transport.Request, reply *transport.Reply) *Error {
	e := requestError(req)
	e.Status, e.NotRun, e.transient = reply.Status, reply.NotRun(), reply.Transient()
	var body struct {
		Message flexString
		Errors  map[string]flexString
	}
	_ = json.Unmarshal(reply.Body, &body)
	message := cmp.Or(string(body.Message), reply.Reason, http.StatusText(reply.Status))
	e.Message = oneLine(message)
	for name, text := range body.Errors {
		if e.Fields == nil {
			e.Fields = map[string]string{}
		}
		e.Fields[name] = string(text)
	}
	e.classify()
	e.classifyStatus(reply)
	if !req.Repeatable() && !e.NotRun && provesNothing(reply, e.Message) {
		e.markUnknown()
	}
	// Only now, or a password that is an ordinary word could change the class.
	e.Message = oneLine(reply.Redact(message))
	for name, text := range e.Fields {
		e.Fields[name] = oneLine(reply.Redact(text))
	}
	return e
}

// provesNothing reports whether a failure is not the verdict of the handler that did the work.
func provesNothing(reply *transport.Reply, message string) bool {
	wordless := reply.Status >= http.StatusInternalServerError && message == http.StatusText(reply.Status)
	foreign := reply.Status > http.StatusVariantAlsoNegotiates // such as a CDN's 524
	return reply.Transient() || wordless || foreign || agentNoReply.MatchString(message)
}

func (e *Error) classifyStatus(reply *transport.Reply) {
	switch status := reply.Status; {
	case status == http.StatusUnauthorized:
		e.mark(ErrUnauthorized, "check the token (user@realm!name and its secret) or the password, and its expiry")
	case status == http.StatusForbidden:
		e.mark(ErrPermission, "")
		// A config update checks some keys while it applies them.
		e.NotRun = !strings.HasSuffix(e.Path, "/config")
	case status == http.StatusBadRequest:
		e.mark(ErrInvalid, "")
		e.NotRun = true
	case status == http.StatusNotFound:
		// Never ErrNotFound: a caller would conclude that its VM is gone.
		e.mark(ErrUnsupported, "Proxmox itself never answers 404, so check the endpoint and any proxy in front of it")
		e.NotRun = true
	case status == http.StatusNotImplemented && notDispatched.MatchString(e.Message):
		if strings.Contains(e.Message, "too large") {
			e.mark(ErrInvalid, "a request may hold 512 KiB, or 64 KiB before Proxmox VE 8.4")
		} else {
			e.mark(ErrUnsupported, "")
		}
		e.NotRun = true
	case status == http.StatusVariantAlsoNegotiates:
		e.NotRun = true
	case status >= http.StatusBadGateway && reply.Transient():
		e.mark(ErrNodeUnreachable, "the endpoint got no answer from the node, so check that it is up")
	case status >= http.StatusMultipleChoices && status < http.StatusBadRequest:
		if to, err := url.Parse(reply.Location); err == nil {
			e.advice = "redirects are not followed, so name the API's own address; this one leads to " +
				(&url.URL{Scheme: to.Scheme, Host: to.Host, Path: to.Path}).String()
		}
	}
}

// decodeError describes a success whose body is not what the API sends.
func decodeError(req transport.Request, reply *transport.Reply, err error) *Error {
	e := requestError(req)
	e.Status, e.cause = reply.Status, err
	e.Message = "unreadable reply from " + reply.Host.String() + ": " + oneLine(reply.Redact(err.Error()))
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		e.advice = "check that the endpoint is the Proxmox API"
	}
	if errors.Is(err, transport.ErrNoData) {
		e.transient = true
		e.advice = "something between here and Proxmox gave that answer, so try again"
	}
	if !req.Repeatable() {
		e.markUnknown()
	}
	return e
}

// oneLine makes a server's text fit for a log line.
func oneLine(text string) string {
	if len(text) > maxMessage {
		text = text[:maxMessage] + "…"
	}
	words := strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool { return r <= ' ' || r == 0x7f })
	return strings.Join(words, " ")
}

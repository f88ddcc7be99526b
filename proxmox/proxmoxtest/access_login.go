package proxmoxtest

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const ticketLifetime = 2 * time.Hour

// challengeMark starts the holder of a ticket that still awaits the second factor.
const challengeMark = "!tfa!"

// authenticate finds out who is asking. The reply is for a caller who is refused.
func (x *exchange) authenticate() (refusal reply, ok bool) {
	if x.path == "/access/ticket" {
		return reply{}, true
	}
	c := x.c
	c.enterToRead()
	defer c.leave()
	storageName, isUpload := x.uploadStorage()
	user, err := c.access.identify(x.http.Header, x.http.Method != http.MethodGet && !isUpload)
	if x.user = user; err == nil && isUpload {
		err = c.newWorker(x.node, user).require("/storage/"+storageName, "Datastore.AllocateTemplate")
	}
	if err == nil {
		return reply{}, true
	}
	refusal = c.errorReply(err)
	return reply{status: refusal.status, reason: refusal.reason, delay: c.timing.Refusal}, false
}

func unauthorizedf(format string, args ...any) error {
	return statusf(http.StatusUnauthorized, format, args...)
}

// credential finds "key=value" or "key value" in a header.
func credential(header, key string) string {
	_, rest, found := strings.Cut(" "+header, " "+key)
	if !found || !strings.HasPrefix(rest, "=") && !strings.HasPrefix(rest, " ") {
		return ""
	}
	value, _, _ := strings.Cut(rest[1:], ";")
	return unescape(value, url.PathUnescape)
}

// credentials returns a request's ticket or else its token.
func credentials(header http.Header) (ticket, token string) {
	authorization := header.Get("Authorization")
	ticket = cmp.Or(credential(header.Get("Cookie"), "PVEAuthCookie"), credential(authorization, "PVEAuthCookie"))
	if ticket != "" {
		return ticket, ""
	}
	return "", credential(authorization, "PVEAPIToken")
}

func (a *access) identify(header http.Header, needsCSRF bool) (string, error) {
	ticket, token := credentials(header)
	if token != "" {
		return a.verifyToken(token)
	}
	name, valid := a.ticketHolder(ticket)
	switch {
	case ticket == "" || strings.HasPrefix(name, challengeMark):
		return "", unauthorizedf("No ticket")
	case !valid:
		return "", unauthorizedf("permission denied - invalid PVE ticket")
	case needsCSRF && !a.verifyStamp("csrf:"+name, header.Get("CSRFPreventionToken")):
		return "", unauthorizedf("Permission denied - invalid csrf token")
	}
	return name, nil
}

func (a *access) verifyToken(text string) (string, error) {
	cut := strings.LastIndexByte(text, '=')
	if cut < 0 {
		return "", unauthorizedf("no tokenid specified")
	}
	id, secret := text[:cut], text[cut+1:]
	owner, name, isToken := strings.Cut(id, "!")
	switch t := a.tokens[id]; {
	case !isToken:
		return "", unauthorizedf("'%s' is not a valid token ID - not able to split into user and token parts", id)
	case a.users[owner] == nil:
		return "", unauthorizedf("no such user ('%s')", owner)
	case a.users[owner].refusal(owner) != nil:
		return "", a.users[owner].refusal(owner)
	case t == nil:
		return "", unauthorizedf("no such token '%s' for user '%s'", name, owner)
	case t.expires != 0 && t.expires < time.Now().Unix():
		return "", unauthorizedf("token '%s' access expired", name)
	case t.secret != secret:
		return "", unauthorizedf("invalid token value!")
	}
	return id, nil
}

// stamp is a time and a signature of that time and the subject.
func (a *access) stamp(subject string, issued int64) string {
	mac := hmac.New(sha256.New, []byte(a.key))
	fmt.Fprint(mac, subject, ":", issued)
	return fmt.Sprintf("%08X:%s", issued, base64.StdEncoding.EncodeToString(mac.Sum(nil)))
}

func (a *access) verifyStamp(subject, stamp string) bool {
	hexTime, _, _ := strings.Cut(stamp, ":")
	issued, _ := strconv.ParseInt(hexTime, 16, 64)
	return stamp == a.stamp(subject, issued) && time.Since(time.Unix(issued, 0)) < ticketLifetime
}

func (a *access) newTicket(holder string) string {
	return "PVE:" + holder + ":" + strings.Replace(a.stamp("ticket:"+holder, time.Now().Unix()), ":", "::", 1)
}

func (a *access) ticketHolder(ticket string) (holder string, valid bool) {
	holder, stamp, _ := strings.Cut(strings.TrimPrefix(ticket, "PVE:"), ":")
	if !a.verifyStamp("ticket:"+holder, strings.Replace(stamp, "::", ":", 1)) {
		return "", false
	}
	return holder, true
}

func refuseTokens(path string) func(*request) error {
	return func(r *request) error {
		if _, token := credentials(r.header); token != "" {
			return deniedf("URI '%s' not available with API token, need proper ticket.\n", path)
		}
		return nil
	}
}

func (c *Cluster) createTicket(r *request) (any, error) {
	a, name := &c.access, r.text("username")
	if r.has("realm") {
		name += "@" + r.text("realm")
	}
	holder := a.admit(name, r)
	if holder == "" {
		return nil, unauthorizedf("authentication failure")
	}
	c.logToCluster(r.node, rootUser, logInfo, "successful auth for user '%s'", name)
	login := object{
		"username": name, "ticket": a.newTicket(holder), "CSRFPreventionToken": a.stamp("csrf:"+name, time.Now().Unix()),
	}
	if holder == name {
		login["cap"] = c.capabilities(name)
	} else {
		login["NeedTFA"] = 1
	}
	if audits, _ := c.privilege(name, "/", "Sys.Audit"); audits && len(c.nodes) > 1 {
		login["clustername"] = clusterName
	}
	return login, nil
}

// admit returns whom the new ticket is for: the user, the user's challenge, or nobody.
func (a *access) admit(name string, r *request) string {
	u, password := a.users[name], r.text("password")
	if u == nil || u.refusal(name) != nil {
		return ""
	}
	var admitted bool
	switch renewed, _ := a.ticketHolder(password); {
	case r.has("tfa-challenge"):
		challenged, _ := a.ticketHolder(r.text("tfa-challenge"))
		code, isTOTP := strings.CutPrefix(password, "totp:")
		admitted = challenged == challengeMark+name && isTOTP && !r.has("otp") && u.acceptsCode(code)
	case renewed == name:
		admitted = true
	case u.password == "" || password != u.password:
	case u.totpKey != nil && !r.has("otp"):
		return challengeMark + name
	default:
		admitted = u.totpKey == nil || u.acceptsCode(r.text("otp"))
	}
	if !admitted {
		return ""
	}
	return name
}

// acceptsCode checks a code of RFC 6238, one step either side of now. A code works once.
func (u *user) acceptsCode(code string) bool {
	now := time.Now().Unix() / 30
	for step := max(now-1, u.lastStep+1); step <= now+1; step++ {
		mac := hmac.New(sha1.New, u.totpKey)
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(step)))
		sum := mac.Sum(nil)
		if code == fmt.Sprintf("%06d", binary.BigEndian.Uint32(sum[sum[19]&15:])&0x7fffffff%1e6) {
			u.lastStep = step
			return true
		}
	}
	return false
}

func decodeTOTPSecret(secret string) ([]byte, error) {
	if secret == "" {
		return nil, nil
	}
	clean := strings.NewReplacer(" ", "", "=", "").Replace(strings.ToUpper(secret))
	return base32.StdEncoding.WithPadding(base32.NoPadding).DecodeString(clean)
}

// capabilities is the summary of a user's privileges that the web interface asks for.
func (c *Cluster) capabilities(name string) object {
	areas := map[string][]string{
		"vms": {"VM.", "Permissions."}, "access": {"User.", "Group.", "Permissions."},
		"storage": {"Datastore.", "Permissions."}, "nodes": {"Sys.", "Permissions."}, "sdn": {"SDN.", "Permissions."},
		"dc": {"Sys.Audit", "Sys.Modify", "SDN."}, "mapping": {"Mapping.", "Permissions."},
	}
	summary := object{}
	for area, prefixes := range areas {
		held := object{}
		for privilege := range c.privilegesAt(name, "/"+strings.TrimSuffix(area, "dc")) {
			for _, prefix := range prefixes {
				if strings.HasPrefix(privilege, prefix) {
					held[privilege] = 1
				}
			}
		}
		summary[area] = held
	}
	return summary
}

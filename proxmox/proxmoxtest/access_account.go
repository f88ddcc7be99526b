package proxmoxtest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// The account that every cluster has.
const (
	defaultUser  = "sdk@pve"
	defaultToken = defaultUser + "!tok"
)

// Grant gives privileges on a path and everything below it. As on a real cluster, what is granted on a deeper path
// replaces what is inherited, and what is granted on "/pool/NAME" adds to the privileges on the pool's members.
type Grant struct {
	// Path is an ACL path, such as "/", "/vms/100", "/pool/ci" or "/storage/local".
	Path string
	// Role names a built-in role, such as "Administrator", "PVEVMAdmin" or "NoAccess".
	Role string
	// Privileges are given beside those of the role, such as "VM.Audit".
	Privileges []string
}

// User is an account that logs in with a password. "root@pam" may do everything without a grant.
type User struct {
	// Name includes the realm, as in "ci@pve".
	Name string
	// Password is what the login asks for.
	Password string
	// TOTPSecret, in base32, makes the login ask for a second factor: six digits, SHA-1, 30 s.
	TOTPSecret string
	// Grants are all that the user may do.
	Grants []Grant
}

// Format prints the name alone, whatever the verb.
func (u User) Format(f fmt.State, _ rune) { fmt.Fprint(f, u.Name) }

// Token returns the API token that every cluster has. It is Administrator on "/", and is not root.
func (c *Cluster) Token() (id, secret string) { return defaultToken, c.secret }

func (c *Cluster) addDefaultAccount() {
	a := &c.access
	a.key = rand.Text()
	a.users[rootUser], a.users[defaultUser] = &user{}, &user{}
	a.acl["/"] = []aclEntry{{subject: defaultUser, role: "Administrator", propagate: true}}
	c.secret = newSecret()
	a.tokens[defaultToken] = &token{secret: c.secret}
}

func newSecret() string {
	b := make([]byte, 16)
	_, _ = rand.Read(b) // it never fails
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// AddToken makes a privilege-separated API token that has the given grants and nothing else.
func (c *Cluster) AddToken(grants ...Grant) (id, secret string, err error) {
	c.enter()
	defer c.leave()
	c.access.serial++
	id, secret = fmt.Sprintf("%s!token%d", defaultUser, c.access.serial), newSecret()
	if err := c.access.grant(id, grants); err != nil {
		return "", "", fmt.Errorf("proxmoxtest: %w", err)
	}
	c.access.tokens[id] = &token{secret: secret, separated: true}
	return id, secret, nil
}

// RemoveToken revokes an API token.
func (c *Cluster) RemoveToken(id string) {
	c.enter()
	defer c.leave()
	c.access.removeToken(id)
}

// AddUser adds a user. For one that exists it sets the password and second factor, and adds the grants.
func (c *Cluster) AddUser(u User) error {
	c.enter()
	defer c.leave()
	key, err := decodeTOTPSecret(u.TOTPSecret)
	switch {
	case err != nil:
		err = errors.New("the TOTP secret is not base32")
	case !strings.Contains(u.Name, "@") || strings.ContainsAny(u.Name, "!:/ "):
		err = errors.New("the name is not of the form name@realm")
	default:
		err = c.access.grant(u.Name, u.Grants)
	}
	if err != nil {
		return fmt.Errorf("proxmoxtest: user %q: %w", u.Name, err)
	}
	account := cmp.Or(c.access.users[u.Name], &user{})
	account.password, account.totpKey, account.lastStep = u.Password, key, 0
	c.access.users[u.Name] = account
	return nil
}

// ExpireTickets makes every ticket so far invalid, as two hours would.
func (c *Cluster) ExpireTickets() {
	c.enter()
	defer c.leave()
	c.access.key = rand.Text()
}

func (a *access) grant(subject string, grants []Grant) error {
	if err := addEach(grants, a.checkGrant); err != nil {
		return err
	}
	for _, g := range grants {
		if g.Role != "" {
			a.setACL(g.Path, aclEntry{subject, g.Role, true}, true)
		}
		if len(g.Privileges) > 0 {
			a.serial++
			role := fmt.Sprint("Granted", a.serial)
			a.roles[role] = slices.Clone(g.Privileges)
			a.setACL(g.Path, aclEntry{subject, role, true}, true)
		}
	}
	return nil
}

func (a *access) checkGrant(g Grant) error {
	if !strings.HasPrefix(g.Path, "/") {
		return fmt.Errorf("the ACL path %q does not start with a slash", g.Path)
	}
	if _, known := a.roles[g.Role]; !known && g.Role != "" {
		return failf("role '%s' does not exist", g.Role)
	}
	return addEach(g.Privileges, a.checkPrivilege)
}

func (a *access) checkPrivilege(name string) error {
	if !slices.Contains(a.roles["Administrator"], name) {
		return failf("invalid privilege '%s'", name)
	}
	return nil
}

// setACL adds or removes an entry.
func (a *access) setACL(at string, entry aclEntry, present bool) {
	at = path.Clean("/" + at)
	a.acl[at] = slices.DeleteFunc(a.acl[at], func(e aclEntry) bool {
		return e.subject == entry.subject && e.role == entry.role
	})
	if present {
		a.acl[at] = append(a.acl[at], entry)
	}
}

func (a *access) removeToken(id string) {
	delete(a.tokens, id)
	a.revoke(func(e aclEntry) bool { return e.subject == id })
}

func (a *access) revoke(matches func(aclEntry) bool) {
	for at, entries := range a.acl {
		a.acl[at] = slices.DeleteFunc(entries, matches)
	}
}

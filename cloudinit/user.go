package cloudinit

import (
	"fmt"
	"log/slog"
	"regexp"
	"strings"
)

// SudoAll is the rule that lets a [User] run anything as root without a password.
const SudoAll = "ALL=(ALL) NOPASSWD:ALL"

// User is an account in the guest. Without a password, only its SSH keys let it in.
type User struct {
	// Name is required.
	Name string
	// FullName is the comment (GECOS) field.
	FullName string
	// UID is chosen by the guest when 0.
	UID int
	// Groups are supplementary groups. Missing ones are created.
	Groups []string
	// Shell is a path such as "/bin/bash".
	Shell string
	// Sudo is a sudoers rule without the user's name, such as [SudoAll].
	Sudo string
	// SSHAuthorizedKeys are public keys. An element may be a whole authorized_keys file.
	SSHAuthorizedKeys []string
	// Password is in clear, and can be read by whoever can read the seed. Prefer PasswordHash.
	Password string
	// PasswordHash is in crypt(3) form, as from "openssl passwd -6".
	PasswordHash string
}

var (
	accountName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,31}\$?$`)
	cryptHash   = regexp.MustCompile(`^\$[0-9a-z]+(\$[^$:\s]*)+\$[./0-9A-Za-z]+$`)
)

func (c Config) addAccounts(p problems, m *mapping, keepDefault bool) {
	users := each(p, "Users", c.Users, User.node)
	seen := map[string]bool{}
	for i, u := range c.Users {
		name := strings.TrimSpace(u.Name)
		if name != "" && seen[name] {
			p.in("Users", i).add("Name", "repeats an earlier user; merge the two")
		}
		seen[name] = true
	}
	hasKeys := len(c.SSHAuthorizedKeys) > 0
	switch {
	case c.NoDefaultUser:
		m.set("users", users)
		if len(users) == 0 {
			p.add("NoDefaultUser", "leaves the guest without an account; add one to Users")
		}
		if hasKeys {
			p.add("SSHAuthorizedKeys", "are for the default user, which NoDefaultUser leaves out; give them to one of Users")
		}
	case keepDefault && len(users) > 0, !keepDefault && hasKeys:
		// A list of users without this word would switch the image's own user off.
		m.set("users", append(sequence{text("default")}, users...))
	default:
		m.setList("users", users)
	}
	m.setList("ssh_authorized_keys", authorizedKeys(p, c.SSHAuthorizedKeys))
	m.setBool("ssh_pwauth", c.SSHPasswordAuth)
}

func (u User) node(p problems) node {
	var m mapping
	m.setText("name", account(p, "Name", u.Name))
	m.setText("gecos", u.FullName)
	m.setNumber("uid", int64(u.UID))
	var groups sequence
	for i, group := range u.Groups {
		groups = append(groups, text(account(p, indexed("Groups", i), group)))
	}
	m.setList("groups", groups)
	m.setText("shell", p.word("Shell", u.Shell))
	m.setText("sudo", strings.TrimSpace(u.Sudo))
	m.setList("ssh_authorized_keys", authorizedKeys(p, u.SSHAuthorizedKeys))
	u.addPassword(p, &m)

	p.oneLine("Sudo", strings.TrimSpace(u.Sudo))
	p.oneLine("FullName", u.FullName)
	if strings.Contains(u.FullName, ":") {
		p.add("FullName", "holds a colon, which /etc/passwd cannot; remove it")
	}
	if u.UID < 0 {
		p.add("UID", "is negative")
	}
	return m
}

func account(p problems, field, name string) string {
	name = p.required(field, strings.TrimSpace(name))
	if name != "" && !accountName.MatchString(name) {
		p.add(field, "is not an account name; use up to 32 letters, digits, dots, hyphens and underscores")
	}
	return name
}

func (u User) addPassword(p problems, m *mapping) {
	hash := strings.TrimSpace(u.PasswordHash)
	if u.Password == "" && hash == "" {
		return
	}
	// The guest feeds "name:password" lines to chpasswd, so a line break would set another account's password.
	p.oneLine("Password", u.Password)
	if u.Password != "" && hash != "" {
		p.add("Password", "is set together with PasswordHash; keep one")
	} else if hash != "" && !cryptHash.MatchString(hash) {
		p.add("PasswordHash", `is not a crypt(3) hash; make one with "openssl passwd -6", or use Password`)
	}
	m.setText("plain_text_passwd", u.Password)
	m.setText("hashed_passwd", hash)
	m.setBool("lock_passwd", new(false)) // cloud-init would lock the password that it has just set
}

// Format prints a summary without secrets, whatever the verb.
func (u User) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "cloudinit.User{%q}", u.Name) }

// LogValue returns the summary of [User.Format].
func (u User) LogValue() slog.Value { return summary(u) }

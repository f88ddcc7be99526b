package cloudinit

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/url"
	"regexp"
	"strings"
)

// AptSource is a repository for Debian and Ubuntu.
type AptSource struct {
	// Name is required, and names the file in /etc/apt/sources.list.d.
	Name string
	// Source is a line such as "deb [signed-by=$KEY_FILE] https://example.com/apt $RELEASE main". cloud-init fills in
	// the two variables.
	Source string
	// Key is the repository's armoured public PGP key.
	Key string
}

// YumRepo is a repository for the Red Hat family.
type YumRepo struct {
	// Name is required. It is the repository's ID, and names the file in /etc/yum.repos.d.
	Name string
	// Description is shown by dnf, and is Name when empty.
	Description string
	// BaseURL is required.
	BaseURL string
	// GPGKeyURL locates the signing key, and switches on signature checks.
	GPGKeyURL string
}

var repoName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

func byName[T any](p problems, field string, items []T, build func(T, problems) entry) (m mapping) {
	seen := map[string]bool{}
	for i, item := range items {
		p := p.in(field, i)
		e := build(item, p)
		e.key = strings.TrimSpace(e.key)
		if !repoName.MatchString(e.key) {
			p.add("Name", "must be letters, digits, dots, hyphens and underscores, since it names a file")
		} else if seen[e.key] {
			p.add("Name", "repeats an earlier repository; rename one")
		}
		seen[e.key] = true
		m = append(m, e)
	}
	return m
}

func (s AptSource) entry(p problems) entry {
	source := p.required("Source", strings.TrimSpace(s.Source))
	p.oneLine("Source", source)
	key := strings.TrimSpace(strings.ReplaceAll(strings.TrimPrefix(s.Key, byteOrderMark), "\r\n", "\n"))
	if key != "" && (!strings.Contains(key, "BEGIN PGP PUBLIC KEY") || strings.Contains(key, "PRIVATE KEY")) {
		p.add("Key", `is not an armoured public key; make one with "gpg --export --armor"`)
	}
	var m mapping
	m.setText("source", source)
	m.setText("key", key)
	return entry{s.Name, m}
}

func (r YumRepo) entry(p problems) entry {
	p.oneLine("Description", r.Description)
	var m mapping
	m.setText("name", cmp.Or(r.Description, strings.TrimSpace(r.Name)))
	m.setText("baseurl", p.required("BaseURL", repoURL(p, "BaseURL", r.BaseURL)))
	m.setTrue("enabled", true)
	key := repoURL(p, "GPGKeyURL", r.GPGKeyURL)
	m.setTrue("gpgcheck", key != "")
	m.setText("gpgkey", key)
	return entry{r.Name, m}
}

func repoURL(p problems, field, value string) string {
	value = strings.TrimSpace(value)
	if u, err := url.Parse(value); value != "" && (err != nil || !u.IsAbs() || strings.Contains(value, " ")) {
		p.add(field, "is not a URL; give one such as https://example.com/repo")
	}
	return value
}

// Format prints only the name, since the address may hold a password, whatever the verb.
func (s AptSource) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "cloudinit.AptSource{%q}", s.Name) }

// LogValue returns the summary of [AptSource.Format].
func (s AptSource) LogValue() slog.Value { return summary(s) }

// Format prints only the name, since the address may hold a password, whatever the verb.
func (r YumRepo) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "cloudinit.YumRepo{%q}", r.Name) }

// LogValue returns the summary of [YumRepo.Format].
func (r YumRepo) LogValue() slog.Value { return summary(r) }

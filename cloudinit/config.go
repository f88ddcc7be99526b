package cloudinit

import (
	"encoding/pem"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
)

const (
	configHeader = "#cloud-config\n"
	agentPackage = "qemu-guest-agent"
)

// Config is a typed cloud-config. Unset fields are left out, so the image's defaults apply to them.
type Config struct {
	// Hostname and FQDN name the guest. They take priority over [MetaData.Hostname].
	Hostname, FQDN string
	// ManageEtcHosts makes cloud-init write the name to /etc/hosts on every boot.
	ManageEtcHosts bool
	// Timezone is a name such as "Europe/Lisbon".
	Timezone string

	// Users are created beside the image's default user.
	Users []User
	// NoDefaultUser leaves out the image's default user, such as "debian". It needs Users.
	NoDefaultUser bool
	// SSHAuthorizedKeys are public keys for the image's default user. An element may be a whole authorized_keys file.
	SSHAuthorizedKeys []string
	// SSHPasswordAuth allows or forbids SSH logins by password.
	SSHPasswordAuth *bool

	// PackageUpdate refreshes the package index, and PackageUpgrade upgrades what is installed.
	PackageUpdate, PackageUpgrade bool
	// Packages are installed before RunCmd runs.
	Packages []string
	// AptSources and YumRepos are added before packages are installed. A guest ignores the kind it does not use.
	AptSources []AptSource
	YumRepos   []YumRepo
	// GuestAgent installs the QEMU guest agent from the guest's repositories, and starts it before RunCmd runs.
	GuestAgent bool

	// NTPServers and NTPPools switch on time synchronisation.
	NTPServers, NTPPools []string
	// CACerts are PEM certificates to trust. An element may be a bundle.
	CACerts []string
	// WriteFiles are written in order.
	WriteFiles []WriteFile

	// BootCmd runs early on every boot.
	BootCmd []Command
	// RunCmd runs once, at the end of the first boot, as one shell script. Only its last entry decides whether
	// cloud-init reports a failure, unless StopOnError is set.
	RunCmd []Command
	// StopOnError ends RunCmd at the first entry that fails, and so fails the run. See also [Combine].
	StopOnError bool

	// Extra holds any further top-level keys. Values are strings, numbers, booleans, nil, text marshalers, and slices
	// and string-keyed maps of those. A map may add to one that a field above writes, such as "apt".
	Extra map[string]any
}

// Validate returns every problem of c, each a [*FieldError].
func (c Config) Validate() error {
	_, err := c.Render()
	return err
}

// Render returns c as user-data, or the errors of [Config.Validate].
func (c Config) Render() ([]byte, error) {
	m, err := c.tree(true)
	if err != nil {
		return nil, err
	}
	return withinLimit(m.document(configHeader))
}

func withinLimit(userData []byte) ([]byte, error) {
	if len(userData) > maxUserDataBytes {
		return nil, &FieldError{Field: "user-data", Problem: tooLarge + "; let the guest download large files"}
	}
	return userData, nil
}

// tree builds the document. keepDefault is false when another document has a list of users, and with it the say on
// the default user.
func (c Config) tree(keepDefault bool) (mapping, error) {
	p := newProblems()
	var m mapping
	m.setText("hostname", hostname(p, "Hostname", c.Hostname))
	m.setText("fqdn", hostname(p, "FQDN", c.FQDN))
	m.setTrue("manage_etc_hosts", c.ManageEtcHosts)
	m.setText("timezone", p.word("Timezone", c.Timezone))
	c.addAccounts(p, &m, keepDefault)
	c.addSoftware(p, &m)
	m.setMap("ntp", c.ntp(p))
	m.setMap("ca_certs", c.caCerts(p))
	m.setList("write_files", each(p, "WriteFiles", c.WriteFiles, WriteFile.node))
	m.setList("bootcmd", each(p, "BootCmd", c.BootCmd, Command.node))
	m.setList("runcmd", c.runCmd(p))
	m.addExtra(p, c.Extra)
	p.utf8(m)
	return m, p.err()
}

func each[T any](p problems, field string, items []T, build func(T, problems) node) sequence {
	s := make(sequence, len(items))
	for i, item := range items {
		s[i] = build(item, p.in(field, i))
	}
	return s
}

var hostnamePattern = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_-]{0,62}(\.[A-Za-z0-9_][A-Za-z0-9_-]{0,62})*$`)

func trimHostname(name string) string { return strings.TrimSuffix(strings.TrimSpace(name), ".") }

func hostname(p problems, field, name string) string {
	name = trimHostname(name)
	if name != "" && (len(name) > 253 || !hostnamePattern.MatchString(name)) {
		p.add(field, "is not a host name; use letters, digits and hyphens, at most 63 between dots")
	}
	return name
}

func (c Config) addSoftware(p problems, m *mapping) {
	m.setTrue("package_update", c.PackageUpdate)
	m.setTrue("package_upgrade", c.PackageUpgrade)
	packages := p.words("Packages", c.Packages)
	if c.GuestAgent && !slices.Contains(packages, node(text(agentPackage))) {
		packages = append(packages, text(agentPackage))
	}
	m.setList("packages", packages)
	if sources := byName(p, "AptSources", c.AptSources, AptSource.entry); len(sources) > 0 {
		m.set("apt", mapping{{"sources", sources}})
	}
	m.setMap("yum_repos", byName(p, "YumRepos", c.YumRepos, YumRepo.entry))
}

func (c Config) ntp(p problems) (m mapping) {
	m.setTrue("enabled", len(c.NTPServers)+len(c.NTPPools) > 0)
	m.setList("servers", p.words("NTPServers", c.NTPServers))
	m.setList("pools", p.words("NTPPools", c.NTPPools))
	return m
}

// caCerts gives each certificate an entry of its own, since Debian's update-ca-certificates skips bundles.
func (c Config) caCerts(p problems) (m mapping) {
	var trusted sequence
	for i, bundle := range c.CACerts {
		bundle = strings.TrimSpace(strings.ReplaceAll(bundle, byteOrderMark, ""))
		certs := 0
		for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				trusted = append(trusted, text(pem.EncodeToMemory(block)))
				certs++
			}
		}
		if isPrivateKey(bundle) {
			p.add(indexed("CACerts", i), "holds a private key; give only the certificate")
		} else if certs == 0 || certs != strings.Count(bundle, "-----BEGIN") {
			p.add(indexed("CACerts", i), "is not PEM certificates; give text from BEGIN CERTIFICATE to END CERTIFICATE")
		}
	}
	m.setList("trusted", trusted)
	return m
}

// Format prints a summary without secrets, whatever the verb.
func (c Config) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "cloudinit.Config{hostname %q, %d users, %d files, %d commands}",
		c.Hostname, len(c.Users), len(c.WriteFiles), len(c.BootCmd)+len(c.RunCmd))
}

// LogValue returns the summary of [Config.Format].
func (c Config) LogValue() slog.Value { return summary(c) }

func summary(v fmt.Formatter) slog.Value { return slog.StringValue(fmt.Sprint(v)) }

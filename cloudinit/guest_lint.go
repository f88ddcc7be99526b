package cloudinit

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const netBIOSLength = 15

var (
	// cloudbaseHeader is how user-data must open for cloudbase-init, which skips no blanks and minds the case.
	cloudbaseHeader = regexp.MustCompile(`^(#cloud-config|#ps1(_sysnative|_x86)?\s|rem\s+cmd\s|#!|(?i:##\s*template:\s*jinja)|\s*-----BEGIN CERTIFICATE)` +
		`|</?(script|powershell)>|Content-Type: multipart`)
	cloudbaseKeys = []string{"write_files", "set_timezone", "timezone", "set_hostname", "hostname", "ntp", "groups", "users", "runcmd"}
)

// Lint returns what the guest's system would pass over in silence, or fail on: what [Lint] finds in user-data for
// cloud-init, and the like for the other systems. A message about NetworkConfig opens with "network-config".
func (g Guest) Lint() []Finding {
	network := g.lintNetworkConfig()
	for i := range network {
		network[i].Message = networkFile + ": " + network[i].Message
	}
	return slices.Concat(g.lintUserData(), network, g.lintMetaData())
}

// addErrors leaves out the warnings.
func (p problems) addErrors(field string, findings []Finding) {
	for _, f := range findings {
		if f.Severity == SeverityError {
			p.add(field, "%s", strings.TrimPrefix(f.String(), "error: "))
		}
	}
}

// forOtherOS names a format to someone whose guest has no cloud-init.
func (f format) forOtherOS() string {
	return either(f == formatForeign, "a script for another system", string(f))
}

func unreadable(format string, args ...any) []Finding {
	return []Finding{{Severity: SeverityError, Message: fmt.Sprintf(format, args...)}}
}

func (g Guest) lintUserData() []Finding {
	switch {
	case len(g.UserData) == 0:
		return nil
	case g.OS == "":
		return lintForCloudInit(g.UserData)
	case g.OS.usesIgnition():
		if _, err := readIgnition(g.UserData, g.OS); err != nil {
			return unreadable("it %v", err)
		}
		return nil
	}
	data, err := plainText(g.UserData)
	if err != nil {
		return unreadable("it %v", err)
	}
	if g.OS == Talos {
		return lintForTalos(data)
	}
	return lintForWindows(data)
}

func lintForCloudInit(data []byte) []Finding {
	if f := detect(data); f == formatIgnition || f == formatTalos {
		return []Finding{{
			Severity: SeverityWarning, Message: fmt.Sprintf("it is %s, but the seed is made for cloud-init", f),
			Suggestion: "set OS, or the guest may get no host name and no network",
		}}
	}
	return Lint(data)
}

func lintForTalos(data []byte) []Finding {
	switch f := detect(data); {
	case f == formatEmpty, bytes.HasPrefix(data, []byte("#include")):
		return nil
	case f == formatTalos, f == formatUnknown:
		l := linter{reader: Talos}
		l.documents(data)
		if f == formatUnknown && len(l.findings) == 0 {
			l.warn(0, "it does not look like a Talos machine config", "")
		}
		return l.findings
	default:
		return unreadable("it is %s, and Talos reads a machine config", f.forOtherOS())
	}
}

// documents checks only the syntax. Unlike cloud-init, Talos reads several documents, and not as YAML 1.1.
func (l *linter) documents(data []byte) {
	if !l.readableText(data) || !l.hasRoomFor(data) {
		return
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var err error
	for err == nil {
		err = decoder.Decode(new(yaml.Node))
	}
	if !errors.Is(err, io.EOF) {
		l.syntaxError(data, err)
	}
}

func lintForWindows(data []byte) []Finding {
	if detect(data) == formatEmpty {
		return nil
	}
	if !cloudbaseHeader.Match(data) {
		return unreadable(`cloudbase-init would ignore it; make "#ps1_sysnative", "rem cmd" or "#cloud-config" its very first line, in lower case`)
	}
	if detect(data) != formatConfig {
		return nil
	}
	l := linter{reader: Windows}
	for key := range pairs(l.parse(data)) {
		if !slices.Contains(cloudbaseKeys, key.Value) {
			l.warn(key.Line, "cloudbase-init ignores "+keyName(key), "it knows "+strings.Join(cloudbaseKeys, ", "))
		}
	}
	return l.findings
}

func (g Guest) lintMetaData() []Finding {
	name, _, _ := strings.Cut(strings.TrimSpace(g.MetaData.Hostname), ".")
	if g.OS != Windows || len(name) <= netBIOSLength {
		return nil
	}
	return []Finding{{
		Severity: SeverityWarning, Message: fmt.Sprintf("cloudbase-init cuts the host name to %q", name[:netBIOSLength]),
		Suggestion: "give one of at most 15 characters",
	}}
}

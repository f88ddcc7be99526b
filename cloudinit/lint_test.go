package cloudinit_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

const body = "hostname: " + secret + "\n"

type lintCase struct {
	data string
	line int
	want string
}

func utf16(s string) string { return "\xff\xfe" + strings.Join(strings.Split(s, ""), "\x00") + "\x00" }

// ignoredWhole is user-data of which cloud-init applies nothing.
func ignoredWhole() []lintCase {
	return []lintCase{
		{bom + header + body, 1, "byte-order mark"},
		{bom + "#!/bin/sh\n", 1, "byte-order mark"},
		{gzipped(bom + header + body), 1, "byte-order mark"},
		{utf16(header + body), 1, "UTF-16"},
		{"# cloud-config\n" + body, 1, "header is misspelt"},
		{"#cloud_config\n" + body, 1, "header is misspelt"},
		{"---\n" + header + body, 2, "not on the first line"},
		{"# mine\n" + header + body, 2, "not on the first line"},
		{body, 1, "header is missing"},
		{`{"hostname": "a"}`, 1, "header is missing"},
		{base64.StdEncoding.EncodeToString([]byte(header + body)), 1, "base64"},
		{base64.StdEncoding.EncodeToString([]byte(gzipped(header + body))), 1, "base64"},
		{header + body + "a: b: " + secret, 3, "YAML is broken"},
		{header + body + "runcmd:\n\t- a\n", 4, "line 4 has a tab"},
		{header + "hostname:\u00a0a\nfqdn: b\n", 3, "line 2 has a tab, a no-break space"},
		{"```yaml\n" + header + body + "```\n", 1, "Markdown fence"},
		{"## template: jinja\r#cloud-config\rhostname: a\r", 1, "LF or CRLF"},
		{jinja + "#!/bin/sh\necho ${#HOME}\n", 3, "never closed"},
		{header + "hostname:\ta\n", 2, "tab outside quotes"},
		{header + "hostname: 'a'\t\n", 2, "tab outside quotes"},
		{header + "runcmd:\n  - echo\ta\n", 3, "tab outside quotes"},
		{header + body + "fqdn: caf\xe9\n", 3, "not valid UTF-8"},
		{header + body + "\x1a", 3, "control character"},
		{header + body + "---\n" + body, 3, "second YAML document"},
		{header + "hostname:" + secret, 2, "not a map"},
		{header + body + "password: *" + secret, 3, "alias"},
		{header + body + "final_message: !" + secret + " a", 3, "unknown tag"},
		{header + "hostname: &a x\nfqdn: &a y\n", 3, "used twice"},
		{header + body + "<<: a\n", 3, "other than maps"},
		{header + "final_message: =\n", 2, "operator"},
		{header + "final_message: 2024-13-45\n", 2, "impossible date"},
		{header + "hostname: {{ v1.local_hostname }}\n", 2, "outside a template"},
		{"##template: jinja\n" + header + body, 1, `exactly "## template: jinja"`},
		{"\n" + jinja + header + body, 1, "not exactly the first line"},
		{jinja + body, 2, "what it renders to"},
		{jinja + header + "hostname: {{ 1 }}\na: b: c\n", 4, "YAML is broken"},
		{header + "fqdn: é\nfinal_message: 'MIME-Version: 1'\n", 3, "read this as MIME"},
		{strings.Replace(multipart("\n"+header+body), "MIME-Version: 1.0\n", "", 1), 1, "no MIME-Version"},
		{"\n" + multipart("\n"+header+body), 1, "blank comes before"},
		{multipart("Content-Type: text/cloud-config; charset=utf-8\n\n" + header + "fqdn: é"), 0, "raw non-ASCII"},
	}
}

// accepted is user-data that cloud-init applies, and of which there is nothing to say.
func accepted(t testing.TB) []string {
	return []string{
		header + body,
		"\n\n  " + header + body,
		"#Cloud-Config\r\nhostname: a\r\n",
		header + `{"hostname": "a", "final_message": "a\/b \\/ \ud83d\ude00"}`,
		header + "---\n" + body + "...\n",
		gzipped(header + body),
		header + "final_message: 'MIME-Version: 1'\n",
		header + "#\tcomment\nfinal_message: \"a\tb\" # c\td\nruncmd:\n  - |\n    make\n    \tcc\n",
		header + "users:\n  - &u {name: a, shell: /bin/sh}\n  - {<<: *u, name: b}\n",
		header + "write_files: [{path: /a, permissions: '0644', content: !!binary aGk=}]\n",
		header + "password: abc # a note\nssh_pwauth: yes\nssh_keys: {rsa_private: \"" + strings.ReplaceAll(privateKey, "\n", `\n`) + "\"}\n",
		header + "snap: {commands: {00: snap list}}\nfinal_message: \"it's'\t\n  a'\t\n  b\"\n",
		"#!/bin/sh\n\tfoo: [\n",
		fixture(t, "kubeadm.yaml"),
		jinja + header + "hostname: {{ ds.meta_data.local_hostname }}\n{# a: [ #}\n",
		jinja + header + "{% if 1 %}\nhostname: a\n{% else %}\nhostname: b\n{% endif %}\n",
		jinja + header + "{{ 'hostname: a' }}\nfqdn: b\n",
		jinja + "{% set a = 1 %}\n" + header + body,
		jinja + "#!/bin/sh\necho {{ 1 }}\n",
		jinja + "#!/bin/sh\n{% raw %}echo ${#HOME}{% endraw %}\n",
		multipart("Content-Type: text/plain\n\n"+header+body, "Content-Type: text/x-shellscript\n\necho"),
		multipart("Content-Type: text/cloud-config\n\n" + body),
		strings.TrimSuffix(multipart("\n"+header+body), "--//--\n"),
		"From nobody Fri Jan 1 00:00:00 2021\n" + multipart("\n"+header+body),
		string(render(t, fullConfig(t))),
	}
}

func assertOneFinding(t *testing.T, severity cloudinit.Severity, test lintCase) {
	t.Helper()
	findings := cloudinit.Lint([]byte(test.data))
	if assert.Len(t, findings, 1, "%.200q", test.data) {
		f := findings[0]
		assert.Contains(t, f.String(), test.want)
		assert.Equal(t, severity, f.Severity, f)
		assert.Equal(t, test.line, f.Line, f)
		assert.NotEmpty(t, f.Suggestion, f)
		assert.NotContains(t, fmt.Sprintf("%#v", f), secret)
	}
}

func TestLintFindsWhatCloudInitIgnoresWhole(t *testing.T) {
	for _, test := range ignoredWhole() {
		assertOneFinding(t, cloudinit.SeverityError, test)
	}
}

func TestLintAgreesWithCloudInitOnWhatIsIgnored(t *testing.T) {
	onDebian(t, func(t *testing.T, judge judge) {
		var inputs [][]byte
		for _, test := range ignoredWhole() {
			inputs = append(inputs, []byte(test.data))
		}
		for _, data := range accepted(t) {
			inputs = append(inputs, []byte(data))
		}
		for i, v := range judge("applied", inputs...) {
			assert.Equal(t, i >= len(ignoredWhole()), v.Applied, "%q: %s", inputs[i], v.Complaints)
		}
	})
}

func TestLintIsSilentOnValidData(t *testing.T) {
	for _, data := range append(accepted(t),
		"", ignition, gzipped(ignition), talos, "# made by talosctl\n"+talos+"---\napiVersion: v1alpha1\nkind: HostnameConfig\n",
		"apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: a\n", "#include\nhttps://example.com/a\n", "#cloud-boothook\necho",
		"#cloud-config-archive\n- content: a\n", "#cloud-config-jsonp\n[]", "#ps1_sysnative\nGet-Date", "[settings.kubernetes]\n",
		`{"ignition": {}, "pad": "`+strings.Repeat("a", 5<<20)+`"}`, "#!/bin/sh\n"+strings.Repeat("a", 5<<20),
		gzipped("#!/bin/sh\n"+strings.Repeat("a", 5<<20)),
	) {
		assert.Empty(t, cloudinit.Lint([]byte(data)), "%.200q", data)
	}
}

func TestLintFindsErrorsWithinADocument(t *testing.T) {
	quoted := fmt.Sprintf("%q", privateKey)
	for _, test := range []lintCase{
		{header + "runcmd: [a]\n" + body + "runcmd: [b]\n", 4, `"runcmd" repeats the one on line 2`},
		{header + "users:\n  - name: a\n    name: b\n", 4, `"name" repeats`},
		{header + "password: 012345\n", 2, "password as an octal number"},
		{header + "users: [{name: a, plain_text_passwd: 123456}]\n", 2, "password as a number"},
		{header + "chpasswd: {users: [{name: a, password: off}]}\n", 2, "password as true or false"},
		{header + "password: #" + secret, 2, "password is empty"},
		{header + "password: [" + secret + "]", 2, "password is empty"},
		{header + "users: [{name: no}]\n", 2, "name as true or false"},
		{header + "write_files:\n  - path: /a\n    permissions: 644\n", 4, "decimal"},
		{header + "write_files: [{path: /a, content: 1}]\n", 2, "content as a number"},
		{header + "runcmd:\n  - echo token: " + secret, 3, "make this entry a map"},
		{header + "bootcmd:\n  - true\n", 3, "command as true or false"},
		{header + "runcmd: echo " + secret, 2, "runcmd is not a list"},
		{header + "ssh_authorized_keys:\n  - " + quoted, 3, "private key"},
		{header + "users:\n  - name: a\n    ssh_authorized_keys: " + quoted, 4, "private key"},
		{header + "ssh_keys: {rsa_public: " + quoted + "}", 2, "private key"},
		{header + "ca_certs: {trusted: [" + quoted + "]}", 2, "private key"},
		{header + talos, 1, "Talos"},
		{bom + ignition, 1, "byte-order mark"},
		{header + jinja + "fqdn: '{{ a }}'", 2, "is not rendered"},
		{multipart("\n#!/bin/sh", "Content-Type: text/cloud-config\n\n"+jinja+header+body), 1, "part 2: line 1: this template"},
		{gzipped(header + body)[:20], 0, "damaged gzip"},
	} {
		assertOneFinding(t, cloudinit.SeverityError, test)
	}
}

func TestLintWarns(t *testing.T) {
	for _, test := range []lintCase{
		{header + "repo_update: true\n", 2, `did you mean "package_update"?`},
		{header + "repo_upgrade: all\n", 2, `did you mean "package_upgrade"?`},
		{header + "repos: []\n", 2, `did you mean "yum_repos"?`},
		{header + "pakcages: []\n", 2, `did you mean "packages"?`},
		{header + "Write-Files: []\n", 2, `did you mean "write_files"?`},
		{header + "kubernetes: {}\n", 2, `"kubernetes" is unknown, and cloud-init ignores it; remove it`},
		{header + secret + ": a\n", 2, "the key is unknown"},
		{header + "users: [{name: a, password: b}]\n", 2, `did you mean "plain_text_passwd"?`},
		{header + "users: [&a {name: a, shel: b}, " + strings.Repeat("*a, ", 200) + "]", 2, `did you mean "shell"?`},
		{header + "write_files: [{path: /a, mode: '0644'}]\n", 2, `did you mean "permissions"?`},
		{jinja + header + "hostname: {{ a }}\nrepo_update: true\n", 4, "package_update"},
		{header + "network: {version: 2}\n", 2, "cannot set the network"},
		{header + "apt_update: true\n", 2, `deprecated; use "package_update"`},
		{header + "user: ops\n", 2, "deprecated"},
		{header + "chpasswd:\n  list: a:" + secret, 3, `deprecated; use "users"`},
		{header + "users: [{name: a, lock-passwd: true}]\n", 2, `deprecated; use "lock_passwd"`},
		{header + "write_files: [{path: /a, permissions: 0644}]\n", 2, `"0644"`},
		{header + "runcmd: [[chmod, 0644, /a]]\n", 2, "argument as an octal number"},
		{header + "packages: [[go, 1.20]]\n", 2, "version as a number"},
		{header + "hostname: 2024-01-02\n", 2, "as a date"},
		{header + "phone_home: {mac: 52:54:00:12:34:56}\n", 2, "base 60"},
		{header + "password: abc #" + secret, 2, "starts a comment"},
		{header + "ssh_authorized_keys: [" + secret + "]\n", 2, "not a whole SSH public key"},
		{header + "password: a\nusers: [{name: b}]\n", 3, "switches off the default user"},
		{"echo " + secret, 1, "no known format"},
	} {
		assertOneFinding(t, cloudinit.SeverityWarning, test)
	}
}

func aliasBomb() string {
	s := header + "a0: &a0 [x]\n"
	for i := 1; i < 30; i++ {
		s += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return s
}

func TestLintRefusesInputBeyondItsLimits(t *testing.T) {
	nested := func(levels int) string {
		return header + "apt: " + strings.Repeat("[", levels-1) + "x" + strings.Repeat("]", levels-1)
	}
	assert.Empty(t, cloudinit.Lint([]byte(nested(cloudinit.MaxDepth))))
	inner := "\n" + header
	for i := range 10 {
		inner = strings.ReplaceAll(multipart(inner), "//", fmt.Sprint("b", i))
	}
	for _, test := range []lintCase{
		{nested(cloudinit.MaxDepth + 1), 2, "64 levels"},
		{nested(1_000_000), 2, "64 levels"},
		{aliasBomb(), 9, "aliases expand"},
		{header + "apt: &a [*a]\n", 2, "holds it"},
		{header + strings.Repeat("#", cloudinit.MaxUserDataBytes), 0, "4 MiB"},
		{gzipped(header + strings.Repeat("#", 2*cloudinit.MaxUserDataBytes)), 0, "4 MiB"},
		{multipart(strings.Split(strings.Repeat("\n#!a,", 1001), ",")...), 0, "1000 parts"},
		{inner, 0, "8 levels"},
	} {
		assertOneFinding(t, cloudinit.SeverityError, test)
	}
}

func TestAnErrorIsNotCrowdedOutByWarnings(t *testing.T) {
	data := header
	for i := range 300 {
		data += fmt.Sprintf("key%d: 1\n", i)
	}
	findings := cloudinit.Lint([]byte(data + "password: 1\n"))
	require.Len(t, findings, 101)
	assert.Equal(t, cloudinit.SeverityError, findings[100].Severity)
}

func TestLintKnowsEveryKeyOfCloudInit(t *testing.T) {
	dir := os.Getenv("PVEKIT_CONFORMANCE_DATA")
	if dir == "" {
		t.Skip("needs PVEKIT_CONFORMANCE_DATA")
	}
	data, err := os.ReadFile(filepath.Join(dir, "cloud-config-keys.json"))
	require.NoError(t, err)
	var keys struct {
		Valid      []string
		Deprecated map[string]struct{ Replacement string }
	}
	require.NoError(t, json.Unmarshal(data, &keys))
	require.NotEmpty(t, keys.Valid)
	for _, key := range keys.Valid {
		assert.NotRegexp(t, "unknown|deprecated", fmt.Sprint(cloudinit.Lint([]byte(header+key+": []"))))
	}
	for key, d := range keys.Deprecated {
		assert.Regexp(t, "deprecated.*"+d.Replacement, fmt.Sprint(cloudinit.Lint([]byte(header+key+": {}"))))
	}
}

func BenchmarkLint(b *testing.B) {
	for name, data := range map[string][]byte{"typical": render(b, fullConfig(b)), "alias bomb": []byte(aliasBomb())} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				cloudinit.Lint(data)
			}
		})
	}
}

func FuzzLint(f *testing.F) {
	for _, test := range ignoredWhole() {
		f.Add([]byte(test.data))
	}
	for _, data := range append(accepted(f), aliasBomb(), ignition, talos) {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, finding := range cloudinit.Lint(data) {
			require.NotEmpty(t, finding.Suggestion)
			require.Regexp(t, `^(error|warning): [ -~]{10,300}$`, finding.String())
		}
		// Combine must not hand out what the guest would ignore.
		if out, err := cloudinit.Combine(agentAndUser(), data); err == nil {
			for _, finding := range cloudinit.Lint(out) {
				require.False(t, finding.Severity == cloudinit.SeverityError && strings.Contains(finding.Message, "ignores everything"), finding)
			}
		}
	})
}

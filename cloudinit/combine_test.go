package cloudinit_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/cloudinit"
)

func agentAndUser() cloudinit.Config {
	return cloudinit.Config{
		GuestAgent: true,
		Users:      []cloudinit.User{{Name: "ops", FullName: "Équipe", SSHAuthorizedKeys: []string{publicKey}}},
		Timezone:   "UTC",
		NTPServers: []string{"192.0.2.123"},
		RunCmd:     []cloudinit.Command{{Shell: "echo ours"}},
	}
}

func combine(t *testing.T, c cloudinit.Config, custom string) []byte {
	t.Helper()
	out, err := cloudinit.Combine(c, []byte(custom))
	require.NoError(t, err)
	return out
}

func TestCloudInitMergesTheCombinedDataAsIntended(t *testing.T) {
	const theirs = header + "packages: [jq]\nruncmd:\n  - echo café\n"
	tests := []struct {
		name, custom string
		users        []string
		endsWith     string
	}{
		{"plain", theirs, []string{"debian", "ops"}, "echo café\n"},
		{"byte-order mark and CRLF", bom + strings.ReplaceAll(theirs, "\n", "\r\n"), []string{"debian", "ops"}, "echo café\n"},
		{"header below a marker", "# mine\n---\n" + theirs, []string{"debian", "ops"}, "echo café\n"},
		{"spaced header", strings.Replace(theirs, "#", "# ", 1), []string{"debian", "ops"}, "echo café\n"},
		{"gzip", gzipped(theirs), []string{"debian", "ops"}, "echo café\n"},
		{"their own merge_how", theirs + "merge_how: dict(replace)+list()+str()\n", []string{"debian", "ops"}, "echo café\n"},
		{"MIME-Version in a value", theirs + "final_message: 'MIME-Version: 1.0'\n", []string{"debian", "ops"}, "echo café\n"},
		{"no default user", theirs + "users: [{name: app}]\n", []string{"app", "ops"}, "echo café\n"},
		{"renamed default user", theirs + "user: {name: app}\n", []string{"app", "ops"}, "echo café\n"},
		{"empty keys", header + "runcmd:\n#  - old\npackages:\nntp:\n  servers:\n", []string{"debian", "ops"}, "echo ours\n"},
		{"only a header", header, []string{"debian", "ops"}, "echo ours\n"},
		{"script", "#!/bin/sh\necho café\n", []string{"debian", "ops"}, "echo ours\n"},
		{"kubeadm", fixture(t, "kubeadm.yaml"), []string{"capi", "ops"}, "bootstrap-success.complete\n"},
		{
			"template with a loop", jinja + header + "runcmd:\n{% for i in [1, 2] %}\n  - echo {{ i }}\n{% endfor %}\n",
			[]string{"debian", "ops"}, "echo 1\necho 2\n",
		},
		{"MIME", multipart(
			"Content-Type: text/cloud-config\n\n"+theirs,
			"Content-Type: text/x-shellscript\nContent-Disposition: attachment; filename=\"mine\"\n\n#!/bin/sh",
			"Content-Type: application/gzip\nMerge-Type: list(append)+dict(recurse_list)+str()\nContent-Transfer-Encoding: base64\n\n"+
				base64.StdEncoding.EncodeToString([]byte(gzipped(header+"runcmd: [echo second]"))),
		), []string{"debian", "ops"}, "echo café\necho second\n"},
		{"combined twice", string(combine(t, cloudinit.Config{Hostname: "a"}, theirs)), []string{"debian", "ops"}, "echo café\n"},
		{"shared settings", theirs + "timezone: Asia/Tokyo\nntp: {servers: [192.0.2.1]}\n", []string{"debian", "ops"}, "echo café\n"},
	}
	onDebian(t, func(t *testing.T, judge judge) {
		var inputs [][]byte
		for _, test := range tests {
			inputs = append(inputs, combine(t, agentAndUser(), test.custom))
		}
		got := map[string]verdict{}
		for i, v := range judge("effect", inputs...) {
			test := tests[i]
			got[test.name] = v
			assert.Empty(t, v.Complaints, test.name)
			assert.Equal(t, test.users, v.Users, test.name)
			assert.Contains(t, v.Config["packages"], "qemu-guest-agent", test.name)
			assert.Regexp(t, `^#!/bin/sh\n.*enable --now qemu-guest-agent.*\necho ours\n`, v.Script, test.name)
			assert.True(t, strings.HasSuffix(v.Script, test.endsWith), "%s: %s", test.name, v.Script)
		}
		assert.Equal(t, []any{"qemu-guest-agent", "jq"}, got["plain"].Config["packages"])
		assert.Equal(t, []string{"user-data"}, got["script"].Scripts)
		assert.Equal(t, []string{"mine"}, got["MIME"].Scripts)
		assert.Contains(t, string(got["kubeadm"].Files["/run/kubeadm/kubeadm-join-config.yaml"]), "provider-id: proxmox://1234")
		assert.Contains(t, string(got["kubeadm"].Files["/run/cluster-api/placeholder"]), "Café")
		assert.Equal(t, "Asia/Tokyo", got["shared settings"].Config["timezone"])
		assert.Equal(t, map[string]any{"enabled": true, "servers": []any{"192.0.2.123", "192.0.2.1"}}, got["shared settings"].Config["ntp"])
		assert.Equal(t, map[string]any{"enabled": true, "servers": []any{"192.0.2.123"}}, got["empty keys"].Config["ntp"])
	})
}

func TestAFailureInTheCustomCommandsIsNotHidden(t *testing.T) {
	onDebian(t, func(t *testing.T, judge judge) {
		ours := cloudinit.Config{RunCmd: []cloudinit.Command{{Shell: "echo ours"}}}
		strict := ours
		strict.StopOnError = true
		for _, v := range judge("effect",
			combine(t, ours, header+`runcmd: ["sh -c 'exit 3' && echo success"]`),
			combine(t, strict, header+`runcmd: ["sh -c 'exit 3'", "echo later"]`),
		) {
			out, code := runScript(t, v.Script)
			assert.Equal(t, "ours\n", out)
			assert.Equal(t, 3, code)
		}
	})
}

func TestKeysForTheDefaultUserKeepThatUser(t *testing.T) {
	onDebian(t, func(t *testing.T, judge judge) {
		v := judge("effect", combine(t, cloudinit.Config{SSHAuthorizedKeys: []string{publicKey}}, fixture(t, "kubeadm.yaml")))
		assert.Equal(t, []string{"capi", "debian"}, v[0].Users)
	})
}

func TestRawUserDataPassesThroughUntouched(t *testing.T) {
	for _, raw := range []string{
		fixture(t, "kubeadm.yaml"), "#!/bin/sh\r\n", multipart("\n" + header), gzipped(header), ignition, talos, bom + header, "\xff\x00",
	} {
		userData := combine(t, cloudinit.Config{}, raw)
		image, err := cloudinit.Seed{UserData: userData}.ISO()
		require.NoError(t, err)
		seed, err := cloudinit.ReadISO(image)
		require.NoError(t, err)
		assert.Equal(t, raw, string(seed.UserData))
	}
}

func TestCombiningWithNothingIsRendering(t *testing.T) {
	for _, nothing := range []string{"", " \r\n", header + "# later\n"} {
		assert.Equal(t, render(t, agentAndUser()), combine(t, agentAndUser(), nothing))
	}
}

func TestCombinedDataIsASCIIAndLintsClean(t *testing.T) {
	for _, custom := range []string{fixture(t, "kubeadm.yaml"), bom + header + "runcmd:\n", "#!/bin/sh\necho é", "#include\nhttps://example.com/a"} {
		out := combine(t, agentAndUser(), custom)
		assert.Regexp(t, `^[\n -~]+$`, string(out))
		assert.Empty(t, cloudinit.Lint(out))
	}
}

func TestWhatCannotBeCombinedSaysWhy(t *testing.T) {
	for custom, want := range map[string]string{
		ignition:                            "an Ignition config",
		gzipped(ignition):                   "an Ignition config",
		talos:                               "a Talos machine config",
		header + talos:                      "Talos",
		"#ps1\nWrite-Host " + secret:        "another program",
		`{"a": 1}`:                          "another program",
		"runcmd: [" + secret + "]":          "header is missing",
		header + "a: [" + secret:            "YAML is broken",
		"\n" + jinja + header:               "not exactly the first line",
		"---\n" + jinja + header:            "is not rendered",
		gzipped(header)[:15]:                "damaged gzip",
		"MIME-Version: 1.0\n" + secret:      "cannot be read",
		header + "users: " + secret:         "line 2: users is not a list",
		header + "\nntp: [a]":               "line 3: ntp is not a map",
		header + strings.Repeat("#", 5<<20): "4 MiB",
		header + "users: [{name: ops, ssh_authorized_keys: [a]}]":   `"ops" has SSH keys here and in Config.Users`,
		multipart("\n"+header+"runcmd: [a]", "\n"+header+"runcmd:"): "runcmd is not a list",
	} {
		_, err := cloudinit.Combine(agentAndUser(), []byte(custom))
		require.ErrorIs(t, err, cloudinit.ErrCannotCombine, want)
		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), secret)
	}
	_, err := cloudinit.Combine(cloudinit.Config{Extra: map[string]any{"merge_how": "list()"}}, []byte("#!/bin/sh"))
	assert.ErrorIs(t, err, cloudinit.ErrCannotCombine)
}

func TestCombineReportsBothSidesAtOnce(t *testing.T) {
	_, err := cloudinit.Combine(cloudinit.Config{Hostname: "a b", FQDN: "a..b"}, []byte(ignition))
	assert.ErrorIs(t, err, cloudinit.ErrCannotCombine)
	assert.Equal(t, []string{"Hostname", "FQDN"}, badFields(err))
}

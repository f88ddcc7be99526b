package cloudinit_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"log/slog"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/pvekit/pvekit/cloudinit"
)

func TestValidateReportsEveryFieldAtOnceWithoutSecrets(t *testing.T) {
	err := cloudinit.Config{
		Hostname: "web 1", FQDN: "a..b", Timezone: "New York",
		Users: []cloudinit.User{
			{Name: "", Groups: []string{"adm,sudo"}, Shell: "/bin/sh -e", UID: -1, FullName: "a:b"},
			{Name: "a", Sudo: "ALL\nb ALL", Password: secret + "\nroot:x", SSHAuthorizedKeys: []string{privateKey}},
			{Name: "a", PasswordHash: secret},
			{Name: "-b", Password: secret, PasswordHash: "$6$a$b"},
		},
		NoDefaultUser: true, SSHAuthorizedKeys: []string{publicKey},
		Packages: []string{"curl jq", ""}, NTPServers: []string{""},
		AptSources: []cloudinit.AptSource{{Name: "../x", Key: privateKey}},
		YumRepos:   []cloudinit.YumRepo{{Name: "a", BaseURL: secret}, {Name: "a", Description: "a\nb", GPGKeyURL: "key"}},
		CACerts:    []string{secret, fixture(t, "ca.crt") + privateKey, fixture(t, "ca.crt") + fixture(t, "ca.crt")[:90]},
		WriteFiles: []cloudinit.WriteFile{{Path: "motd", Mode: fs.ModeDir, Owner: "a b", Content: []byte(secret)}},
		BootCmd:    []cloudinit.Command{{}, {Shell: secret + "\xff"}},
		RunCmd:     []cloudinit.Command{{Shell: secret, Args: []string{secret}}, {Args: []string{"\x00"}}},
		Extra:      map[string]any{"runcmd": []string{secret}},
	}.Validate()

	assert.ElementsMatch(t, strings.Fields(`Hostname FQDN Timezone
		Users[0].Name Users[0].Groups[0] Users[0].Shell Users[0].UID Users[0].FullName
		Users[1].Sudo Users[1].Password Users[1].SSHAuthorizedKeys[0] Users[2].Name Users[2].PasswordHash
		Users[3].Name Users[3].Password SSHAuthorizedKeys Packages[0] Packages[1] NTPServers[0]
		AptSources[0].Name AptSources[0].Source AptSources[0].Key
		YumRepos[0].BaseURL YumRepos[1].Name YumRepos[1].Description YumRepos[1].BaseURL YumRepos[1].GPGKeyURL
		CACerts[0] CACerts[1] CACerts[2] WriteFiles[0].Path WriteFiles[0].Mode WriteFiles[0].Owner
		BootCmd[0].Shell bootcmd RunCmd[0].Shell RunCmd[1].Shell Extra["runcmd"]`), badFields(err))
	assert.NotContains(t, err.Error(), secret)
	assert.Equal(t, []string{"NoDefaultUser"}, badFields(cloudinit.Config{NoDefaultUser: true}.Validate()))
}

func TestInputAsPeopleSaveItGivesTheSameBytes(t *testing.T) {
	windows := func(s string) string { return bom + strings.ReplaceAll(s, "\n", "\r\n") }
	messy := fullConfig(t)
	messy.Hostname, messy.FQDN = " web-1\n", "web-1.example.com."
	messy.SSHAuthorizedKeys = []string{windows("# mine\n\n  " + publicKey + " \n")}
	messy.Users[0].PasswordHash += "\r\n"
	messy.CACerts[0] = windows("a comment\n" + messy.CACerts[0])
	messy.AptSources[0].Key = windows(messy.AptSources[0].Key)
	messy.Packages = []string{" curl", "qemu-guest-agent"}
	messy.WriteFiles[1].Mode = fs.ModeSetuid | 0o750
	assert.Equal(t, string(render(t, fullConfig(t))), string(render(t, messy)))
}

func TestSSHKeysAreSplitAndChecked(t *testing.T) {
	restricted := `command="echo a b",no-pty ` + publicKey
	got := render(t, cloudinit.Config{SSHAuthorizedKeys: []string{publicKey + "\n" + restricted}})
	assert.Equal(t, fmt.Sprintf("%sssh_authorized_keys:\n  - %q\n  - %q\n", header, publicKey, restricted), string(got))

	for key, want := range map[string]string{
		privateKey:                          "private key",
		"PuTTY-User-Key-File-3: ssh-rsa":    "private key",
		"---- BEGIN SSH2 PUBLIC KEY ----\n": "ssh-keygen -i",
		"\xff\xfes\x00s\x00":                "UTF-16",
		"\n# nothing\n":                     "no key",
		"~/.ssh/id_ed25519.pub":             "not a whole",
		publicKey[:60]:                      "not a whole",
		"ssh-rsa" + publicKey[11:]:          "not a whole",
	} {
		assert.ErrorContains(t, cloudinit.Config{SSHAuthorizedKeys: []string{key}}.Validate(), want)
	}
}

// runScript runs shell entries as cloud-init does, and returns their output and exit code.
func runScript(t *testing.T, script string) (string, int) {
	t.Helper()
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("needs sh")
	}
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	out, _ := cmd.Output()
	return string(out), cmd.ProcessState.ExitCode()
}

func TestStopOnErrorMakesTheFirstFailureCount(t *testing.T) {
	for _, test := range []struct {
		entry string
		stop  bool
		out   string
		code  int
	}{
		{"sh -c 'exit 3'", false, "later\n", 0},
		{"sh -c 'exit 3'", true, "", 3},
		{"sh -c 'exit 3' && echo joined", true, "", 3},
		{"false\r\necho same entry", true, "", 1},
		{"false || echo handled # a comment", true, "handled\nlater\n", 0},
	} {
		var doc struct{ Runcmd []string }
		config := cloudinit.Config{StopOnError: test.stop, RunCmd: []cloudinit.Command{{Shell: test.entry}, {Shell: "echo later"}}}
		require.NoError(t, yaml.Unmarshal(render(t, config), &doc))
		out, code := runScript(t, strings.Join(doc.Runcmd, "\n"))
		assert.Equal(t, test.out, out, test.entry)
		assert.Equal(t, test.code, code, test.entry)
	}
}

func TestRenderRefusesMoreThanTheLimit(t *testing.T) {
	big := cloudinit.WriteFile{Path: "/big", Content: make([]byte, cloudinit.MaxUserDataBytes)}
	assert.ErrorContains(t, cloudinit.Config{WriteFiles: []cloudinit.WriteFile{big}}.Validate(), "4 MiB")
}

func TestMetaDataNeedsItsInstanceIDOnlyToRender(t *testing.T) {
	d := cloudinit.MetaData{Hostname: "web-1"}
	require.NoError(t, d.Validate())
	_, err := d.Render()
	assert.Equal(t, []string{"InstanceID"}, badFields(err))

	d = cloudinit.MetaData{InstanceID: "a b", Hostname: "-", Extra: map[string]string{"instance-id": "x", "raw": "\xff"}}
	assert.Equal(t, []string{"InstanceID", "Hostname", `Extra["instance-id"]`, "raw"}, badFields(d.Validate()))
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	data := []byte(secret)
	config := cloudinit.Config{
		Users:      []cloudinit.User{{Name: "ops", Password: secret, PasswordHash: secret}},
		WriteFiles: []cloudinit.WriteFile{{Path: "/a", Content: data}},
		RunCmd:     []cloudinit.Command{{Shell: secret, Args: []string{secret}}},
		AptSources: []cloudinit.AptSource{{Source: secret}},
		YumRepos:   []cloudinit.YumRepo{{BaseURL: secret}},
		Extra:      map[string]any{"password": secret},
	}
	seed := cloudinit.Seed{UserData: data, MetaData: data, NetworkConfig: data, VendorData: data}
	for _, value := range []any{
		config, &config, config.Users[0], config.WriteFiles[0], config.RunCmd[0], config.AptSources[0], config.YumRepos[0],
		seed, &seed, cloudinit.Snippet{Volume: "a", Data: data}, cloudinit.MetaData{Extra: map[string]string{"token": secret}},
	} {
		var out bytes.Buffer
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
			fmt.Fprintf(&out, verb+verb+verb, value, []any{value}, struct{ In any }{value})
		}
		slog.New(slog.NewTextHandler(&out, nil)).Info("m", "value", value, "list", []any{value})
		slog.New(slog.NewJSONHandler(&out, nil)).Info("m", "value", value)
		for _, spelling := range []string{secret, "68756e74", "104 117 110", "0x68, 0x75", "aHVudGVy"} {
			assert.NotContains(t, out.String(), spelling, "%T", value)
		}
		assert.Contains(t, out.String(), `"value":"cloudinit.`)
	}
}

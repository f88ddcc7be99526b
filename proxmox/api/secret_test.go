package api_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api"
	"github.com/pvekit/pvekit/proxmox/api/access"
)

const secret = "hunter22"

// shown returns a value in every way that it could reach a log.
func shown(t *testing.T, value any) string {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%v %+[1]v %#[1]v %[1]s %[1]q", value)
	slog.New(slog.NewTextHandler(&b, nil)).Info("", "value", value)
	slog.New(slog.NewJSONHandler(&b, nil)).Info("", "value", value)
	require.NoError(t, json.NewEncoder(&b).Encode(value))
	return b.String()
}

// A new release's secret must not become a string unnoticed.
func TestAFieldThatLooksSecretIsOne(t *testing.T) {
	looksSecret := regexp.MustCompile(`(?i)passw|secret|ticket|token|key|credential|otp$|challenge`)
	harmless := regexp.MustCompile(`(?i)tokenid$|^(tokens|lock-token|keyboard|sshkeys|ssh-public-keys|master-pubkey|public-key-type|config-keys)$`)
	plainKeys := regexp.MustCompile(`^(PendingChange|CloudInitChange|SendKeyOptions|ImportWarning|RepositoryOption)$`)
	names, err := os.ReadFile("names.txt")
	require.NoError(t, err)
	fields := regexp.MustCompile(`(?m)^\w+ (\w+)\.(\S+)\t\w+ \S*string\r?$`).FindAllStringSubmatch(string(names), -1)
	require.NotEmpty(t, fields)
	for _, f := range fields {
		if looksSecret.MatchString(f[2]) && !harmless.MatchString(f[2]) && !plainKeys.MatchString(f[1]) {
			t.Errorf("%s is a plain string", f[0])
		}
	}
}

func TestASecretParameterIsSentAndNeverShown(t *testing.T) {
	var log bytes.Buffer
	s, client := newStub(t, proxmox.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))))
	s.status, s.body = http.StatusBadRequest, fmt.Sprintf(`{"message":"bad %s","errors":{"a":"'%[1]s' is wrong"}}`, secret)
	checked := 0
	for _, o := range operations(t, client) {
		if o.options() == nil {
			continue
		}
		for f := range o.options().Fields() {
			if !strings.HasSuffix(f.Type.String(), reflect.TypeFor[api.Secret]().String()) {
				continue
			}
			_, err := o.call(t.Context(), o.sampleArgs(), map[string]string{parameterName(f): secret})
			assert.Equal(t, secret, s.last().params.Get(parameterName(f)))
			require.ErrorContains(t, err, "is wrong")
			options := reflect.New(o.options())
			options.Elem().FieldByIndex(f.Index).Set(valueOf(f.Type, secret))
			assert.NotContains(t, shown(t, err)+shown(t, options.Interface())+shown(t, options.Elem().Interface()), secret, "%v %s", o, f.Name)
			checked++
		}
	}
	assert.Greater(t, checked, 70)
	assert.Contains(t, log.String(), "/access/users")
	assert.NotContains(t, log.String(), secret)
}

func TestASecretInAReplyShowsOnlyThroughReveal(t *testing.T) {
	s, client := newStub(t)
	s.body = fmt.Sprintf(`{"data":{"full-tokenid":"a@pve!b","value":%q,"new-secret":%[1]q}}`, secret)
	token, err := access.New(client).CreateToken(t.Context(), "a@pve", "b", access.CreateTokenOptions{})
	require.NoError(t, err)
	assert.Equal(t, secret, token.Value.Reveal())
	assert.Contains(t, string(token.Extra["new-secret"]), secret)
	assert.Contains(t, shown(t, token), "new-secret")
	assert.NotContains(t, shown(t, token)+shown(t, &token)+shown(t, token.Extra), secret)
}

func TestASecretInsideAnotherValueIsNotShown(t *testing.T) {
	s, client := newStub(t)
	replies := map[string]string{
		"access.GetRealm":   `{"tfa":"type=yubico,id=1,key=SECRET"}`,
		"ceph.ListConfigDB": `[{"name":"mgr/influx/password","value":"SECRET"}]`,
		"lxc.GetConfig":     `{"lxc":[["lxc.environment","TOKEN=SECRET"]]}`,
		"lxc.ListPending":   `[{"key":"env","value":"TOKEN=SECRET","pending":"TOKEN=SECRET2"}]`,
		"nodes.GetReport":   `"http_proxy: http://a:SECRET@192.0.2.1"`,
	}
	for _, o := range operations(t, client) {
		data, ok := replies[o.String()]
		if !ok {
			continue
		}
		delete(replies, o.String())
		s.body = `{"data":` + strings.ReplaceAll(data, "SECRET", secret) + "}"
		result, err := o.call(t.Context(), o.sampleArgs(), nil)
		require.NoError(t, err, o)
		assert.Zero(t, compareReply(t, o, []byte(s.body), result), o)
		assert.NotContains(t, shown(t, result.Interface()), secret, o)
	}
	assert.Empty(t, replies)
}

package api_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/propstr"
	"github.com/pvekit/pvekit/proxmox"
	"github.com/pvekit/pvekit/proxmox/api"
	"github.com/pvekit/pvekit/proxmox/api/access"
	"github.com/pvekit/pvekit/proxmox/api/acme"
	"github.com/pvekit/pvekit/proxmox/api/backup"
	"github.com/pvekit/pvekit/proxmox/api/ceph"
	"github.com/pvekit/pvekit/proxmox/api/cluster"
	"github.com/pvekit/pvekit/proxmox/api/firewall"
	"github.com/pvekit/pvekit/proxmox/api/ha"
	"github.com/pvekit/pvekit/proxmox/api/lxc"
	"github.com/pvekit/pvekit/proxmox/api/mapping"
	"github.com/pvekit/pvekit/proxmox/api/metrics"
	"github.com/pvekit/pvekit/proxmox/api/nodes"
	"github.com/pvekit/pvekit/proxmox/api/notifications"
	"github.com/pvekit/pvekit/proxmox/api/pools"
	"github.com/pvekit/pvekit/proxmox/api/qemu"
	"github.com/pvekit/pvekit/proxmox/api/replication"
	"github.com/pvekit/pvekit/proxmox/api/sdn"
	"github.com/pvekit/pvekit/proxmox/api/storage"
)

func areas(c *proxmox.Client) map[string]any {
	return map[string]any{
		"access":        access.New(c),
		"acme":          acme.New(c),
		"backup":        backup.New(c),
		"ceph":          ceph.New(c),
		"cluster":       cluster.New(c),
		"firewall":      firewall.New(c),
		"ha":            ha.New(c),
		"lxc":           lxc.New(c),
		"mapping":       mapping.New(c),
		"metrics":       metrics.New(c),
		"nodes":         nodes.New(c),
		"notifications": notifications.New(c),
		"pools":         pools.New(c),
		"qemu":          qemu.New(c),
		"replication":   replication.New(c),
		"sdn":           sdn.New(c),
		"storage":       storage.New(c),
	}
}

// operation is a generated method, which these tests call by reflection.
type operation struct {
	area, name    string
	method, route string
	fn            reflect.Value
}

func (o operation) String() string { return o.area + "." + o.name }
func (o operation) key() string    { return o.method + " " + o.route }

var (
	methodLine = regexp.MustCompile(`(?m)^(\w+) ([A-Z]+) (/\S*)\t(\w+)\(`)
	braces     = regexp.MustCompile(`\{([^}]+)\}`)
)

func operations(t *testing.T, c *proxmox.Client) []operation {
	names, err := os.ReadFile("names.txt")
	require.NoError(t, err)
	clients := areas(c)
	var all []operation
	for _, m := range methodLine.FindAllStringSubmatch(string(names), -1) {
		fn := reflect.ValueOf(clients[m[1]]).MethodByName(m[4])
		require.True(t, fn.IsValid(), m[0])
		all = append(all, operation{area: m[1], method: m[2], route: m[3], name: m[4], fn: fn})
	}
	require.NotEmpty(t, all)
	return all
}

// variables returns the names in the route's braces.
func (o operation) variables() (names []string) {
	for _, m := range braces.FindAllStringSubmatch(o.route, -1) {
		names = append(names, m[1])
	}
	return names
}

// sampleArgs returns arguments that differ from each other.
func (o operation) sampleArgs() (args []string) {
	for i := range o.variables() {
		args = append(args, strconv.Itoa(101+i))
	}
	return args
}

func (o operation) path(args []string) string {
	i := -1
	return braces.ReplaceAllStringFunc(o.route, func(string) string {
		i++
		return args[i]
	})
}

// options returns nil if the method takes none.
func (o operation) options() reflect.Type {
	if last := o.fn.Type().In(o.fn.Type().NumIn() - 1); last.Kind() == reflect.Struct {
		return last
	}
	return nil
}

func parameterName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("form"), ",")
	return name
}

// call calls the method, with the options that have a value in params. The result is invalid if there is none.
func (o operation) call(ctx context.Context, args []string, params map[string]string) (reflect.Value, error) {
	in := []reflect.Value{reflect.ValueOf(ctx)}
	for i, arg := range args {
		in = append(in, valueOf(o.fn.Type().In(i+1), arg))
	}
	if o.name == "Upload" {
		in = append(in, reflect.ValueOf(strings.NewReader("content")))
	}
	if o.options() != nil {
		options := reflect.New(o.options()).Elem()
		for f, field := range options.Fields() {
			if text, ok := params[parameterName(f)]; ok {
				field.Set(valueOf(f.Type, text))
			}
		}
		if o.name == "Upload" {
			options.FieldByName("Filename").SetString("a.iso")
		}
		in = append(in, options)
	}
	out := o.fn.Call(in)
	err, _ := out[len(out)-1].Interface().(error)
	if len(out) == 1 {
		return reflect.Value{}, err
	}
	return out[0], err
}

// valueOf makes a value that holds text. A slice gets one item, and a map the key 1.
func valueOf(t reflect.Type, text string) reflect.Value {
	v := reflect.New(t).Elem()
	number, _ := strconv.ParseFloat(text, 64)
	switch t.Kind() {
	case reflect.Pointer:
		v.Set(valueOf(t.Elem(), text).Addr())
	case reflect.Slice:
		v.Set(reflect.Append(v, valueOf(t.Elem(), text)))
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(reflect.ValueOf(1), valueOf(t.Elem(), text))
	case reflect.Bool:
		v.SetBool(number != 0)
	case reflect.Int, reflect.Int64:
		v.SetInt(int64(number))
	case reflect.Float64:
		v.SetFloat(number)
	default:
		v.SetString(text)
	}
	return v
}

// stub stands for the network. It gives every request the same answer.
type stub struct {
	status int // 0 breaks the connection
	body   string
	seen   []seenRequest
}

type seenRequest struct {
	method, path string // the path as the server reads it: unescaped
	params       url.Values
	body         string
}

func newStub(t *testing.T, opts ...proxmox.Option) (*stub, *proxmox.Client) {
	s := &stub{status: http.StatusOK, body: `{"data":""}`} // every type takes it as empty
	opts = append(opts, proxmox.WithToken("a@pve!b", "credential"), proxmox.WithHTTPClient(&http.Client{Transport: s}))
	client, err := proxmox.NewClient("127.0.0.1", opts...)
	require.NoError(t, err)
	return s, client
}

func (s *stub) RoundTrip(r *http.Request) (*http.Response, error) {
	seen := seenRequest{method: r.Method, path: strings.TrimPrefix(r.URL.Path, "/api2/json")}
	if r.Body != nil {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
		seen.body = string(body)
	}
	seen.params = r.URL.Query()
	if r.Header.Get("Content-Type") == "application/x-www-form-urlencoded" {
		seen.params, _ = url.ParseQuery(seen.body)
	}
	s.seen = append(s.seen, seen)
	if s.status == 0 {
		return nil, io.ErrUnexpectedEOF
	}
	return &http.Response{
		StatusCode: s.status, Status: strconv.Itoa(s.status), ContentLength: -1, Body: io.NopCloser(strings.NewReader(s.body)),
	}, nil
}

func (s *stub) last() seenRequest { return s.seen[len(s.seen)-1] }

// comparison holds a decoded value to the JSON that it came from. It shares no code with the decoder.
type comparison struct {
	lost  []string // where a value is wrong or absent
	extra []string // where it is in Extra
}

func (c *comparison) compare(at string, sent any, got reflect.Value) {
	got = reflect.Indirect(got)
	members, isObject := sent.(map[string]any)
	items, isArray := sent.([]any)
	switch {
	case sent == nil || sent == "" || (isObject && len(members) == 0) || (isArray && len(items) == 0):
	case !got.IsValid():
		c.lost = append(c.lost, at)
	case got.Type() == reflect.TypeFor[json.RawMessage]() || (got.Kind() == reflect.String && (isObject || isArray)):
		var kept any
		if json.Unmarshal(got.Convert(reflect.TypeFor[[]byte]()).Bytes(), &kept) != nil || !reflect.DeepEqual(kept, sent) {
			c.lost = append(c.lost, at)
		}
	case got.Kind() == reflect.Slice:
		c.compareItems(at, sent, got)
	case isObject && got.Kind() == reflect.Map:
		for key, member := range members {
			c.compare(at+".*", member, got.MapIndex(reflect.ValueOf(key)))
		}
	case isObject && got.Kind() == reflect.Struct:
		for key, member := range members {
			c.compareMember(at, key, member, got)
		}
	case !sameScalar(sent, got):
		c.lost = append(c.lost, at)
	}
}

func (c *comparison) compareItems(at string, sent any, got reflect.Value) {
	items, isArray := sent.([]any)
	if _, isObject := sent.(map[string]any); isObject {
		items = []any{sent}
	} else if !isArray {
		for _, word := range propstr.List(fmt.Sprint(sent)) {
			items = append(items, word)
		}
	}
	if got.Len() != len(items) {
		c.lost = append(c.lost, at)
		return
	}
	for i, item := range items {
		if row, ok := item.(map[string]any); ok && len(row) == 1 && got.Index(i).Kind() == reflect.String {
			for _, name := range row { // of a directory
				item = name
			}
		}
		c.compare(at+"[]", item, got.Index(i))
	}
}

func (c *comparison) compareMember(at, key string, sent any, got reflect.Value) {
	prefix := strings.TrimRight(key, "0123456789")
	for f, field := range got.Fields() {
		switch f.Tag.Get("json") {
		case key:
			c.compare(at+"."+key, sent, field)
			return
		case prefix + "[n]":
			if number, err := strconv.Atoi(key[len(prefix):]); err == nil {
				c.compare(at+"."+key, sent, field.MapIndex(reflect.ValueOf(number)))
				return
			}
		}
	}
	if sent != nil && !slices.Contains(c.extra, at+"."+key) {
		c.extra = append(c.extra, at+"."+key)
	}
	var extra api.Extra
	if field := got.FieldByName("Extra"); field.IsValid() {
		extra, _ = field.Interface().(api.Extra)
	}
	c.compare(at+"."+key, sent, reflect.ValueOf(extra[key]))
}

func sameScalar(sent any, got reflect.Value) bool {
	text := fmt.Sprint(sent)
	if number, ok := sent.(float64); ok {
		text = strconv.FormatFloat(number, 'f', -1, 64)
	}
	if truth, ok := sent.(bool); ok {
		text = map[bool]string{true: "1", false: "0"}[truth]
	}
	number, err := strconv.ParseFloat(text, 64)
	switch {
	case got.Kind() == reflect.String:
		return got.String() == text
	case err != nil:
		return false
	case got.Kind() == reflect.Bool:
		return got.Bool() == (number != 0)
	case got.CanInt():
		return got.Int() == int64(number)
	default:
		return got.CanFloat() && got.Float() == number
	}
}

// compareReply compares a method's result with the body that it was decoded from.
func compareReply(t *testing.T, o operation, body []byte, result reflect.Value) (c comparison) {
	var reply struct{ Data any }
	require.NoError(t, json.Unmarshal(body, &reply))
	if members, ok := reply.Data.(map[string]any); ok && len(members) == 1 && members["result"] != nil {
		reply.Data = members["result"] // of the guest agent
	}
	if result.IsValid() {
		c.compare(o.String(), reply.Data, result)
	}
	return c
}

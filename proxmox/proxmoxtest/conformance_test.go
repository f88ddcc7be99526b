package proxmoxtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/schemacheck"
)

func (t *routeTree) all() []*route {
	routes := slices.Clone(t.routes)
	for _, child := range t.children {
		routes = append(routes, child.all()...)
	}
	if t.variable != nil {
		routes = append(routes, t.variable.all()...)
	}
	return routes
}

// A route may lack an optional parameter of the real one, and then refuses it. It may not be more lenient.
func TestDeclaredRoutesAgreeWithTheSchemas(t *testing.T) {
	schemas, err := schemacheck.Load()
	if errors.Is(err, schemacheck.ErrNoData) {
		t.Skip(err)
	}
	require.NoError(t, err)
	for _, version := range []Version{Version84, Version91} {
		var unsupported []string
		routes := slices.DeleteFunc(allRoutes().all(), func(rt *route) bool { return rt.only != "" && rt.only != version })
		for _, rt := range routes {
			name := fmt.Sprint(version, " ", rt.method, " ", rt.path)
			endpoint, exists := schemas[string(version)].Paths[strings.Replace(rt.path, "...}", "}", 1)][rt.method]
			if !exists {
				t.Errorf("%s does not exist", name)
				continue
			}
			if rt.protected != (endpoint.Protected == 1) {
				t.Errorf("%s: protected is %v", name, rt.protected)
			}
			if strings.Contains(rt.path, "{node}") && rt.local != (endpoint.ProxyTo == "") {
				t.Errorf("%s: local is %v", name, rt.local)
			}
			missing := compareParams(t, name, rt, version, endpoint.Parameters.Properties)
			if len(missing) > 0 {
				unsupported = append(unsupported, fmt.Sprint(name, " ", missing))
			}
		}
		assert.Greater(t, len(routes), 100)
		slices.Sort(unsupported)
		t.Logf("%d routes; optional parameters that they refuse:\n%s", len(routes), strings.Join(unsupported, "\n"))
	}
}

func compareParams(t *testing.T, routeName string, rt *route, v Version, theirs map[string]schemacheck.Parameter) (missing []string) {
	declared := func(name string) (param, bool) { return rt.params.lookup(strings.Replace(name, "[n]", "0", 1), v) }
	for name := range rt.params {
		_, numbered := theirs[strings.TrimRight(name, "0123456789")+"[n]"]
		if _, here := declared(name); here && !numbered && theirs[name].Type == "" {
			t.Errorf("%s: %s does not exist", routeName, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(theirs)) {
		want := theirs[name]
		p, here := declared(name)
		inPath := strings.Contains(rt.path, "{"+name)
		accepts := func(value string) bool {
			key := strings.Replace(name, "[n]", "0", 1)
			refusal, _ := errors.AsType[*apiError](rt.params.validate(map[string][]string{key: {value}}, v))
			return refusal == nil || refusal.fields[key] == ""
		}
		switch {
		case !here && want.Required():
			t.Errorf("%s: the required %s is not declared", routeName, name)
		case !here:
			missing = append(missing, name)
		case inPath:
			assert.Equal(t, want.Type, p.kind, "%s: %s", routeName, name)
		case summarize(want) != summarize(p.asSchema(want, accepts)):
			t.Errorf("%s: %s is {%s}, not {%s}", routeName, name, summarize(p.asSchema(want, accepts)), summarize(want))
		}
	}
	return missing
}

// asSchema describes a declaration. A limit of the real one counts as declared when a format check enforces it.
func (p param) asSchema(theirs schemacheck.Parameter, accepts func(string) bool) schemacheck.Parameter {
	bound := func(declared *float64, limit json.Number, outward float64) json.Number {
		if declared != nil {
			return json.Number(encodeJSON(*declared))
		}
		if n, err := limit.Float64(); err == nil && accepts(string(limit)) && !accepts(fmt.Sprint(n+outward)) {
			return limit
		}
		return ""
	}
	if p.maxLength == 0 && !accepts(strings.Repeat("x", theirs.MaxLength+1)) {
		p.maxLength = theirs.MaxLength
	}
	return schemacheck.Parameter{
		Type: p.kind, Optional: json.Number(fmt.Sprint(flag(!p.mandatory))), Enum: p.enum, MaxLength: p.maxLength,
		Minimum: bound(p.minimum, theirs.Minimum, -1), Maximum: bound(p.maximum, theirs.Maximum, 1), Requires: p.needs,
	}
}

func summarize(p schemacheck.Parameter) string {
	return fmt.Sprintf("%s required=%v enum=%v range=%s..%s length=%d requires=%s",
		p.Type, p.Required(), slices.Sorted(slices.Values(p.Enum)), p.Minimum, p.Maximum, p.MaxLength, p.Requires)
}

package main

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// viewer is in the form of a node's apidoc.js. Its operations and its prose are made up.
const viewer = "\ufeffconst apiSchema = [\r\n" + `{"path": "/pools", "info": {
  "GET": {"description": "PROSE", "permissions": {"user": "all", "description": "PROSE"}, "parameters": {"additionalProperties": 0},
    "returns": {"type": "array", "items": {"type": "object", "properties": {"poolid": {"type": "string", "description": "PROSE"}}}}}},
 "children": [{"path": "/pools/{poolid}/quota", "info": {
  "PUT": {"allowtoken": 0, "permissions": {"check": ["or", ["perm", "/pool/{poolid}", ["Pool.Allocate", "Sys.Modify"], "any", 1], ["userid-param", "self"]]},
    "returns": {"type": "null"}, "parameters": {"properties": {"poolid": {"type": "string"},
      "max-vms": {"type": "integer", "optional": "1", "minimum": "0", "default": "PROSE"},
      "unit": {"type": "string", "optional": 1},
      "policy": {"type": "string", "enum": ["soft", "hard"]}}}}}}]}
];
let method2cmd = {GET: 'get'};`

// project is an empty proxmox/api.
type project struct {
	t   *testing.T
	dir string
}

func newProject(t *testing.T) project {
	p := project{t, t.TempDir()}
	p.write(namesFile, "")
	return p
}

func (p project) write(name, text string) string {
	path := filepath.Join(p.dir, name)
	require.NoError(p.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (p project) read(name string) string {
	text, err := os.ReadFile(filepath.Join(p.dir, name))
	require.NoError(p.t, err)
	return strings.Join(strings.Fields(strings.ReplaceAll(string(text), "//", "")), " ")
}

func (p project) settings(script string) settings {
	return settings{dir: p.dir, sources: []string{"9.2=" + p.write("apidoc.js", script)}}
}

func TestANodesAPIDocBecomesCodeWithoutItsProse(t *testing.T) {
	p := newProject(t)
	require.NoError(t, run(p.settings(viewer)))
	client, options := p.read("pools/client_gen.go"), p.read("pools/options_gen.go")
	assert.Contains(t, client, "UpdateQuota calls PUT /pools/{poolid}/quota. Privileges: Pool.Allocate or Sys.Modify on /pool/{poolid}, "+
		"or being that user; closed to API tokens. Proxmox VE 9.2. "+
		"func (c *Client) UpdateQuota(ctx context.Context, poolID string, opts UpdateQuotaOptions) error")
	assert.Contains(t, client, "List(ctx context.Context) ([]Pool, error)")
	assert.Contains(t, options, "MaxVMs *int `form:\"max-vms\"`")
	assert.Contains(t, options, "Policy UpdateQuotaPolicy `form:\"policy,required\"`")
	assert.NotContains(t, client+options+p.read("pools/replies_gen.go"), "PROSE")
}

func TestANewReleaseCannotChangeAName(t *testing.T) {
	p := newProject(t)
	require.NoError(t, run(p.settings(viewer)))
	before := p.read(namesFile)
	edit := func(from, to string) settings {
		require.Contains(t, viewer, from)
		return p.settings(strings.Replace(viewer, from, to, 1))
	}

	assert.ErrorContains(t, run(edit(`"type": "integer"`, `"type": "boolean"`)), "max-vms: from MaxVMs *int to MaxVMs *bool")
	assert.ErrorContains(t, run(edit(`"soft", `, ``)), "would be removed")
	assert.ErrorContains(t, run(edit(`{"type": "null"}`, `{"type": "string"}`)), "would change")
	assert.ErrorContains(t, run(edit(`"unit"`, `"max_vms"`)), "have the name MaxVMs")
	require.NoError(t, run(edit(`"minimum": "0"`, `"minimum": 1`)), "it would no longer need a pointer")
	require.NoError(t, run(edit(`"unit": {`, `"unit": {"enum": ["vm"], `)), "it would be an enum")
	assert.Equal(t, before, p.read(namesFile))

	gainsOptions := edit(`{"additionalProperties": 0}`, `{"properties": {"full": {"type": "boolean", "optional": 1}}}`)
	for range 2 {
		require.NoError(t, run(gainsOptions))
		assert.Contains(t, p.read("pools/client_gen.go"), "List(ctx context.Context) ([]Pool, error)")
		assert.Contains(t, p.read("pools/client_gen.go"), "ListWith(ctx context.Context, opts ListOptions) ([]Pool, error)")
	}

	loses := edit(`"enum": ["soft", "hard"]`, `"optional": 1`)
	loses.drop = true
	assert.ErrorContains(t, run(loses), "would change", "-drop removes, and does not change")
	loses = edit(`"policy": {"type": "string", "enum": ["soft", "hard"]}`, `"other": {"type": "string"}`)
	loses.drop = true
	require.NoError(t, run(loses))
	assert.NoFileExists(t, filepath.Join(p.dir, "pools/enums_gen.go"))
}

func TestCheckFindsStaleCodeAndWritesNothing(t *testing.T) {
	p := newProject(t)
	s := p.settings(viewer)
	require.NoError(t, run(s))
	s.check = true
	require.NoError(t, run(s))
	p.write("pools/client_gen.go", "edited")
	p.write("pools/left_gen.go", "left")
	err := run(s)
	assert.ErrorContains(t, err, "client_gen.go is stale")
	assert.ErrorContains(t, err, "left_gen.go is stale")
	assert.Equal(t, "edited left", p.read("pools/client_gen.go")+" "+p.read("pools/left_gen.go"))
}

func TestBadInputIsNamed(t *testing.T) {
	p := newProject(t)
	for script, want := range map[string]string{
		"<html>":               "neither a schema nor a whole apidoc.js",
		viewer[:len(viewer)/2]: "neither a schema nor a whole apidoc.js",
		"{}":                   "it has no operations",
		strings.Replace(viewer, "/quota", `/a\"b`, 1):   "is not an operation",
		strings.Replace(viewer, `"unit"`, "\"a`b\"", 1): "cannot be a field",
	} {
		assert.ErrorContains(t, run(p.settings(script)), want)
	}
	assert.ErrorContains(t, run(settings{dir: p.dir}), "there is no schema")
	assert.ErrorContains(t, run(settings{dir: p.dir, data: p.dir}), "has no schema/pve-*.json")
	assert.ErrorContains(t, run(settings{dir: p.dir, sources: []string{"apidoc.js"}}), "is not VERSION=FILE")
	assert.ErrorContains(t, run(settings{dir: t.TempDir()}), "run from the root")
	assert.Empty(t, p.read(namesFile))
	assert.Equal(t, []string{"8.4", "9.2", "9.10", "10.0"}, slices.SortedFunc(slices.Values([]string{"10.0", "9.10", "8.4", "9.2"}), compareVersions))
}

func TestTheCommittedCodeIsFreshAndTheOverlayHasNothingSpare(t *testing.T) {
	data := os.Getenv("PVEKIT_CONFORMANCE_DATA")
	if data == "" {
		t.Skip("PVEKIT_CONFORMANCE_DATA is not set, so there are no API schemas")
	}
	require.NoError(t, run(settings{dir: "../../proxmox/api", routes: "../transport/routes_gen.go", data: data, check: true}))

	schemas, err := loadSchemas(data, nil)
	require.NoError(t, err)
	o, err := loadOverlay()
	require.NoError(t, err)
	areas, err := buildAreas(schemas, o, nil)
	require.NoError(t, err)
	for _, a := range areas {
		var keys, members []string
		for _, m := range a.methods {
			keys = append(keys, m.key)
		}
		for _, s := range a.structs {
			members = slices.AppendSeq(members, maps.Keys(s.fields))
		}
		assert.ElementsMatch(t, sortedKeys(a.spec.Operations), keys, a.name)
		for name, spec := range a.spec.Structs {
			if assert.Contains(t, a.structs, name, a.name) {
				for typ, fields := range spec.Fields {
					if typ != "none" {
						assert.Subset(t, sortedKeys(a.structs[name].fields), fields, "%s.%s", a.name, name)
					}
				}
			}
		}
		for _, fields := range a.spec.Fields {
			assert.Subset(t, members, fields, a.name)
		}
		assert.Subset(t, sortedKeys(a.enums), sortedKeys(a.spec.Enums), a.name)
	}
}

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pvekit/pvekit/internal/wire"
)

// schema is the API of one version. No type here has a field for Proxmox's descriptions, so none can be copied.
type schema struct {
	version   string
	endpoints map[string]*endpoint // by operation, such as "GET /version"
}

type endpoint struct {
	Parameters, Returns node
	Permissions         permissions
	AllowToken          *wire.Bool
}

// node describes a parameter, a reply, or a part of one.
type node struct {
	Type                      wire.String
	Optional                  wire.Bool
	Enum                      []wire.String
	Minimum, Maximum, Default wire.String
	MaxLength                 wire.Int
	Requires                  wire.String
	Format                    json.RawMessage // a name, or the members of a property string
	Items                     *node
	Properties                map[string]*node
	AdditionalProperties      json.RawMessage // 0, 1, or the values of a map
	OneOf                     []*node
	Alias                     wire.String // of a member of a property string
}

func (n *node) formatName() string {
	var name string
	if json.Unmarshal(n.Format, &name) != nil {
		return ""
	}
	return name
}

// members returns those of an object or a property string.
func (n *node) members() map[string]*node {
	var members map[string]*node
	if len(n.Properties) > 0 || json.Unmarshal(n.Format, &members) != nil {
		members = maps.Clone(n.Properties)
	}
	maps.DeleteFunc(members, func(_ string, member *node) bool { return member == nil || member.Alias != "" })
	return members
}

// item returns what an array holds, or nil.
func (n *node) item() *node {
	if n.Items == nil && len(n.OneOf) > 0 && n.OneOf[0] != nil {
		return n.OneOf[0].Items
	}
	return n.Items
}

// mapValue returns what an object holds if it is declared as a map, or nil.
func (n *node) mapValue() *node {
	for name, value := range n.Properties {
		if len(n.Properties) == 1 && strings.HasPrefix(name, "{") {
			return value
		}
	}
	var value *node
	if len(n.Properties) > 0 || json.Unmarshal(n.AdditionalProperties, &value) != nil {
		return nil
	}
	return value
}

func (n *node) optional() bool {
	return bool(n.Optional) || slices.ContainsFunc(n.OneOf, func(one *node) bool { return one != nil && one.optional() })
}

var versionPattern = regexp.MustCompile(`^\d+\.\d+$`)

// loadSchemas returns the schemas from the oldest to the newest.
func loadSchemas(data string, sources []string) ([]schema, error) {
	paths := map[string]string{}
	if data != "" {
		found, _ := filepath.Glob(filepath.Join(data, "schema", "pve-*.json"))
		if len(found) == 0 {
			return nil, fmt.Errorf("PVEKIT_CONFORMANCE_DATA is %s, which has no schema/pve-*.json", data)
		}
		for _, path := range found {
			paths[strings.TrimSuffix(strings.TrimPrefix(filepath.Base(path), "pve-"), ".json")] = path
		}
	}
	for _, source := range sources {
		version, path, ok := strings.Cut(source, "=")
		if !ok || !versionPattern.MatchString(version) {
			return nil, fmt.Errorf("%q is not VERSION=FILE, such as 9.2=apidoc.js", source)
		}
		paths[version] = path
	}
	if len(paths) == 0 {
		return nil, errors.New("there is no schema: set PVEKIT_CONFORMANCE_DATA, or name one, such as 9.2=apidoc.js")
	}
	var schemas []schema
	for _, version := range slices.SortedFunc(maps.Keys(paths), compareVersions) {
		text, err := os.ReadFile(paths[version])
		if err != nil {
			return nil, err
		}
		endpoints, err := parseSchema(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", paths[version], err)
		}
		schemas = append(schemas, schema{version, endpoints})
	}
	return schemas, nil
}

func compareVersions(a, b string) int {
	return slices.CompareFunc(strings.Split(a, "."), strings.Split(b, "."), func(x, y string) int {
		return cmp.Or(cmp.Compare(len(x), len(y)), cmp.Compare(x, y))
	})
}

// viewerStart is where the API viewer's script begins its tree.
var viewerStart = regexp.MustCompile(`(?:const|let|var)\s+(?:apiSchema|pveapi)\s*=`)

type viewerEntry struct {
	Path     string
	Info     map[string]*endpoint
	Children []viewerEntry
}

func flatten(tree []viewerEntry, paths map[string]map[string]*endpoint) {
	for _, entry := range tree {
		paths[entry.Path] = entry.Info
		flatten(entry.Children, paths)
	}
}

var operationPattern = regexp.MustCompile(`^(GET|POST|PUT|DELETE) (/([\w.-]+|\{[\w-]+\}))+$`)

func parseSchema(text []byte) (map[string]*endpoint, error) {
	file := struct {
		Paths map[string]map[string]*endpoint
	}{map[string]map[string]*endpoint{}}
	var err error
	if start := viewerStart.FindIndex(text); start != nil {
		var tree []viewerEntry
		err = json.NewDecoder(bytes.NewReader(text[start[1]:])).Decode(&tree) // the script's code follows
		flatten(tree, file.Paths)
	} else {
		err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &file)
	}
	if err != nil {
		return nil, fmt.Errorf("it is neither a schema nor a whole apidoc.js: %w", err)
	}
	endpoints := map[string]*endpoint{}
	for path, methods := range file.Paths {
		for method, e := range methods {
			key := method + " " + path
			if e == nil || !operationPattern.MatchString(key) {
				return nil, fmt.Errorf("%q is not an operation", key)
			}
			endpoints[key] = e
		}
	}
	if len(endpoints) == 0 {
		return nil, errors.New("it has no operations")
	}
	return endpoints, nil
}

// Package schemacheck checks API requests against the schemas of Proxmox VE 8.4 and 9.1: path, method, parameter names,
// types, ranges and enumerations.
//
// The schemas are not part of the repository. They are read from the folder that PVEKIT_CONFORMANCE_DATA names.
package schemacheck

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// ErrNoData says that there are no schemas to check against.
var ErrNoData = errors.New("PVEKIT_CONFORMANCE_DATA is not set, so there are no API schemas")

// errAbsent marks what a version does not have at all, as against what it has in another form.
var errAbsent = errors.New("does not exist")

// Schemas holds a schema for each version, such as "9.1".
type Schemas map[string]Schema

// Schema is the API of one version.
type Schema struct {
	// Paths holds the endpoints by path and method.
	Paths map[string]map[string]Endpoint
}

// Endpoint is one method on one path.
type Endpoint struct {
	Parameters struct{ Properties map[string]Parameter }
	// Protected is 1 for a call that occupies an API worker.
	Protected int
	// ProxyTo is set for a call that is forwarded to the node in its path.
	ProxyTo string
}

// Parameter is a declared parameter. A name that ends in "[n]" stands for numbered keys.
type Parameter struct {
	Type             string
	Optional         json.Number
	Enum             []string
	Minimum, Maximum json.Number
	MaxLength        int
	Requires         string
	// Format is the name of a format, or the description of a property string.
	Format json.RawMessage
}

// Required reports whether a request must have the parameter.
func (p Parameter) Required() bool { return p.Optional != "1" }

// Load reads the schemas, once for the process. The caller must not change them.
func Load() (Schemas, error) { return load() }

var load = sync.OnceValues(func() (Schemas, error) {
	folder := os.Getenv("PVEKIT_CONFORMANCE_DATA")
	if folder == "" {
		return nil, ErrNoData
	}
	schemas := Schemas{}
	for _, version := range []string{"8.4", "9.1"} {
		data, err := os.ReadFile(filepath.Join(folder, "schema", "pve-"+version+".json"))
		if err != nil {
			return nil, err
		}
		var schema Schema
		if err := json.Unmarshal(data, &schema); err != nil {
			return nil, fmt.Errorf("the schema of %s: %w", version, err)
		}
		schemas[version] = schema
	}
	return schemas, nil
})

// Check checks a request that was sent to a cluster of the given version. It must fit that version's schema. It must
// fit the others too, except for an endpoint, parameter or enumerated value that they do not have.
func (s Schemas) Check(running, method, path string, params url.Values) error {
	if _, ok := s[running]; !ok {
		return fmt.Errorf("there is no schema of version %q", running)
	}
	var faults []error
	for _, version := range slices.Sorted(maps.Keys(s)) {
		for _, fault := range s[version].check(method, path, params) {
			if version == running || !errors.Is(fault, errAbsent) {
				faults = append(faults, fmt.Errorf("in %s, %w", version, fault))
			}
		}
	}
	return errors.Join(faults...)
}

func (s Schema) check(method, path string, params url.Values) (faults []error) {
	template, values := s.match(path)
	endpoint, ok := s.Paths[template][method]
	if !ok {
		return []error{fmt.Errorf("the endpoint %w", errAbsent)}
	}
	maps.Copy(values, params)
	declared := endpoint.Parameters.Properties
	for name, p := range declared {
		if p.Required() && !values.Has(name) && !strings.HasSuffix(name, "[n]") {
			faults = append(faults, fmt.Errorf("parameter %s is missing", name))
		}
	}
	for name, list := range values {
		p, ok := declared[name]
		if prefix := strings.TrimRight(name, "0123456789"); !ok && prefix != name {
			p, ok = declared[prefix+"[n]"]
		}
		if !ok {
			faults = append(faults, fmt.Errorf("parameter %s %w", name, errAbsent))
		} else if err := p.check(list, values); err != nil {
			faults = append(faults, fmt.Errorf("parameter %s: %w", name, err))
		}
	}
	return faults
}

// match finds the path's template, preferring fixed parts as the server does, and the values of its variables.
func (s Schema) match(path string) (best string, values url.Values) {
	for template := range s.Paths {
		// Of two that fit, the one with a variable sorts later, since a brace follows every letter.
		if (best == "" || template < best) && fits(template, path, nil) {
			best = template
		}
	}
	values = url.Values{}
	fits(best, path, values)
	return best, values
}

func fits(template, path string, values url.Values) bool {
	for template != "" && path != "" {
		var want, got string
		want, template, _ = strings.Cut(template, "/")
		if template == "" && (want == "{volume}" || want == "{cidr}") { // these hold slashes
			got, path = path, ""
		} else {
			got, path, _ = strings.Cut(path, "/")
		}
		variable := strings.HasPrefix(want, "{") && got != ""
		if !variable && want != got {
			return false
		}
		if variable && values != nil {
			values.Set(strings.Trim(want, "{}"), got)
		}
	}
	return template == "" && path == ""
}

func (p Parameter) check(list []string, all url.Values) error {
	if len(list) > 1 && p.Type != "array" && !strings.HasSuffix(string(p.Format), `-list"`) {
		return errors.New("it is repeated, and is not a list")
	}
	if p.Requires != "" && !all.Has(p.Requires) {
		return fmt.Errorf("it requires %s", p.Requires)
	}
	for _, value := range list {
		if err := p.checkValue(value); err != nil {
			return err
		}
	}
	return nil
}

func (p Parameter) checkValue(value string) error {
	number, notNumber := strconv.ParseFloat(value, 64)
	_, notInteger := strconv.ParseInt(value, 10, 64)
	minimum, noMinimum := p.Minimum.Float64()
	maximum, noMaximum := p.Maximum.Float64()
	switch {
	case p.Type == "integer" && notInteger != nil, p.Type == "number" && notNumber != nil,
		p.Type == "boolean" && value != "0" && value != "1":
		return fmt.Errorf("%q is not of type %s", value, p.Type)
	case p.Enum != nil && !slices.Contains(p.Enum, value):
		return fmt.Errorf("the value %q %w among %v", value, errAbsent, p.Enum)
	case p.MaxLength > 0 && utf8.RuneCountInString(value) > p.MaxLength:
		return fmt.Errorf("it is longer than %d characters", p.MaxLength)
	case notNumber == nil && (noMinimum == nil && number < minimum || noMaximum == nil && number > maximum):
		return fmt.Errorf("%s is outside the range [%s, %s]", value, p.Minimum, p.Maximum)
	}
	return nil
}

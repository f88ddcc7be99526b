package main

import (
	"cmp"
	"errors"
	"fmt"
	"go/token"
	"maps"
	"slices"
	"strings"
)

// area is one generated package.
type area struct {
	name         string
	spec, common areaSpec
	schemas      []schema
	promised     names
	spell        speller

	methods []*method
	structs map[string]*structType
	enums   map[string]*enumType
	faults  []error
}

type method struct {
	operationSpec
	key     string // such as "GET /version"
	args    []argument
	options string // the struct's name, if there is one
	result  string // the Go type, if there is one
	second  bool   // it stands beside an older method of the operation, which has no options

	versions   []string
	privileges []string // for each of the versions
}

type argument struct{ name, goType string }

func (m *method) nameKey() string {
	if m.second {
		return m.key + " with options"
	}
	return m.key
}

func (m *method) parameters() []argument {
	args := slices.Clone(m.args)
	if m.Via == "Upload" {
		args = append(args, argument{"file", "api.File"})
	}
	if m.options != "" {
		args = append(args, argument{"opts", m.options})
	}
	return args
}

func (m *method) declaration() string {
	var types []string
	for _, arg := range m.parameters() {
		types = append(types, arg.goType)
	}
	return strings.TrimSpace(fmt.Sprintf("%s(%s) %s", m.Name, strings.Join(types, ", "), m.result))
}

func buildAreas(schemas []schema, o overlay, promised names) ([]*area, error) {
	keys := map[string]*endpoint{}
	for _, s := range schemas {
		maps.Copy(keys, s.endpoints)
	}
	byName := map[string]*area{}
	for _, key := range sortedKeys(keys) {
		name := o.areaOf(key)
		if byName[name] == nil {
			byName[name] = &area{
				name: name, spec: o.areas[name], common: o.common, schemas: schemas, promised: promised,
				spell: newSpeller(o.common, o.areas[name]), structs: map[string]*structType{}, enums: map[string]*enumType{},
			}
		}
		byName[name].addOperation(key)
	}
	var areas []*area
	var faults []error
	for _, name := range sortedKeys(byName) {
		a := byName[name]
		a.finish()
		areas = append(areas, a)
		faults = append(faults, a.faults...)
	}
	return areas, errors.Join(faults...)
}

func (a *area) failf(format string, args ...any) {
	a.faults = append(a.faults, fmt.Errorf("overlay/%s.yaml: %w", a.name, fmt.Errorf(format, args...)))
}

func (a *area) addOperation(key string) {
	m := &method{key: key, operationSpec: a.spec.Operations[key]}
	var newest *endpoint
	for _, s := range a.schemas {
		if e := s.endpoints[key]; e != nil {
			newest = e
			m.versions = append(m.versions, s.version)
			m.privileges = append(m.privileges, e.privileges())
		}
	}
	promise, wasPromised := a.promised[a.name+" "+key]
	promisedName, _, _ := strings.Cut(promise, "(")
	m.Name = cmp.Or(m.Name, promisedName, a.nameByRule(key, newest))
	m.args = a.arguments(m, newest)

	result := cmp.Or(m.Returns, a.shape(&newest.Returns, resultName(m.Name)))
	for _, s := range a.schemas {
		if e := s.endpoints[key]; e != nil {
			a.bind(result, &e.Returns)
			a.addOptions(m, s.version, e)
		}
	}
	m.result = goType(result)
	a.methods = append(a.methods, m)

	// A method cannot gain a parameter. When its operation gains options, a second method takes them.
	if wasPromised && m.options != "" && !strings.Contains(promise, m.options+")") && !strings.Contains(promise, "Options)") {
		second := *m
		second.Name += "With"
		second.second = true
		m.options = ""
		a.methods = append(a.methods, &second)
	}
}

// nameByRule names an operation that the overlay does not have yet.
func (a *area) nameByRule(key string, e *endpoint) string {
	verb, route, _ := strings.Cut(key, " ")
	name := map[string]string{"GET": "Get", "POST": "Post", "PUT": "Update", "DELETE": "Delete"}[verb]
	if verb == "GET" && e.Returns.Type == "array" {
		name = "List"
	}
	parts := strings.Split(route, "/")[1:]
	for i, part := range parts {
		switch {
		case part[0] == '{' && i == len(parts)-1:
			name += "Entry"
		case part[0] != '{' && part != a.name && (i > 0 || len(parts) == 1):
			name += a.spell.exported(part)
		}
	}
	return name
}

func resultName(method string) string {
	if noun, ok := strings.CutPrefix(method, "List"); ok && noun != "" {
		return noun
	}
	if noun, ok := strings.CutPrefix(method, "Get"); ok && noun != "" {
		return noun
	}
	return method + "Result"
}

func (a *area) arguments(m *method, e *endpoint) []argument {
	var args []argument
	for part := range strings.SplitSeq(m.key, "/") {
		if !strings.HasPrefix(part, "{") {
			continue
		}
		f := &field{name: strings.Trim(part, "{}")}
		f.goName = a.spell.exported(f.name)
		arg := argument{cmp.Or(a.renamed(part), unexported(f.goName)), "string"}
		for _, s := range a.schemas {
			if e := s.endpoints[m.key]; e != nil && e.Parameters.Properties[f.name] != nil {
				f.nodes = append(f.nodes, e.Parameters.Properties[f.name])
			}
		}
		switch declared := e.Parameters.Properties[f.name]; {
		case f.name == "upid":
			arg.goType = "proxmox.UPID"
		case declared != nil && declared.Type == "integer":
			arg.goType = "int"
		default:
			arg.goType = cmp.Or(a.enumOf(m.Name, f), "string")
		}
		if token.IsKeyword(arg.name) {
			arg.name += "Name"
		}
		args = append(args, arg)
	}
	return args
}

func (a *area) addOptions(m *method, version string, e *endpoint) {
	name := cmp.Or(m.Options, m.Name+"Options")
	members := e.Parameters.members()
	maps.DeleteFunc(members, func(param string, _ *node) bool {
		return strings.Contains(m.key, "{"+param+"}") || a.override(name, param) == "none"
	})
	if len(members) == 0 {
		return
	}
	m.options = name
	s := a.structNamed(name)
	s.options = true
	s.update = strings.HasPrefix(m.key, "PUT ")
	s.versions = m.versions
	for param, n := range members {
		f := s.field(param)
		f.nodes = append(f.nodes, n)
		f.narrows = slices.Contains(m.Narrows, param)
		if !slices.Contains(f.versions, version) {
			f.versions = append(f.versions, version)
		}
	}
}

func (a *area) renamed(key string) string { return cmp.Or(a.spec.Rename[key], a.common.Rename[key]) }

// finish settles the fields, and finds names that are taken twice.
func (a *area) finish() {
	slices.SortFunc(a.methods, func(x, y *method) int { return cmp.Compare(x.Name, y.Name) })
	var methods []string
	for _, m := range a.methods {
		methods = append(methods, m.Name)
	}
	a.checkNames("methods", methods)
	declared := []string{"Client", "New"}
	for _, name := range sortedKeys(a.structs) {
		a.finishStruct(a.structs[name])
		declared = append(declared, name)
	}
	for _, e := range a.enums {
		declared = slices.AppendSeq(append(declared, e.name), maps.Values(e.constants))
	}
	a.checkNames("types and constants", declared)
}

func (a *area) checkNames(kind string, names []string) {
	slices.Sort(names)
	for i, name := range names {
		switch {
		case !token.IsIdentifier(name) || !token.IsExported(name):
			a.failf("among the %s, %q is not a Go name: rename it", kind, name)
		case i > 0 && names[i-1] == name:
			a.failf("two %s have the name %s: rename one", kind, name)
		}
	}
}

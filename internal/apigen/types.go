package main

import (
	"cmp"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const familySuffix = "[n]"

type structType struct {
	name     string
	options  bool     // of a request, and not a reply
	update   bool     // the options of a PUT
	versions []string // that have the operation of the options
	fields   map[string]*field
}

type field struct {
	name     string   // in the schema
	nodes    []*node  // each declaration of it; a reply's type may serve several operations
	versions []string // that have the parameter

	goName, goType string
	kind           string // the type as the overlay writes it, without a pointer
	required       bool
	narrows        bool // without it the operation acts on everything
}

type enumType struct {
	name      string
	constants map[string]string // by value
}

func (s *structType) field(name string) *field {
	if s.fields[name] == nil {
		s.fields[name] = &field{name: name}
	}
	return s.fields[name]
}

func (f *field) newest() *node {
	if len(f.nodes) == 0 {
		return &node{}
	}
	return f.nodes[len(f.nodes)-1]
}

// splitType splits "[]*T" into "[]*" and "T".
func splitType(typ string) (prefix, base string) {
	end := strings.LastIndexAny(typ, "]*") + 1
	return typ[:end], typ[end:]
}

func goType(typ string) string {
	prefix, base := splitType(typ)
	known, ok := map[string]string{
		"secret": "api.Secret", "raw": "json.RawMessage", "task": "proxmox.UPID", "list": "[]string", "intlist": "[]int", "none": "",
	}[base]
	if ok {
		return prefix + known
	}
	return typ
}

// shape returns the type of a node. Name is for the struct, if it takes one.
func (a *area) shape(n *node, name string) string {
	switch {
	case n == nil:
		return "raw"
	case n.Type == "array":
		return "[]" + a.shape(n.item(), singular(name))
	case n.mapValue() != nil:
		return "map[string]" + a.shape(n.mapValue(), singular(name))
	case len(n.Properties) > 0:
		return name
	case n.formatName() == "pve-vmid-list":
		return "intlist"
	case strings.HasSuffix(n.formatName(), "-list") && len(n.Enum) == 0:
		return "list"
	case len(n.Enum) > 0 && n.Type == "":
		return "string"
	}
	scalars := map[string]string{"string": "string", "integer": "int", "number": "float64", "boolean": "bool", "null": "none"}
	return cmp.Or(scalars[string(n.Type)], "raw")
}

// override returns the type that the overlay gives to a field, or "".
func (a *area) override(owner, name string) string {
	return cmp.Or(a.spec.Structs[owner].Fields.typeOf(name), a.spec.Fields.typeOf(name), a.common.Fields.typeOf(name))
}

// bind gives the struct in a reply's type the members that a node declares. The node may be nil.
func (a *area) bind(typ string, n *node) {
	if item, ok := strings.CutPrefix(typ, "[]"); ok {
		if n != nil {
			n = n.item()
		}
		a.bind(item, n)
		return
	}
	if value, ok := strings.CutPrefix(typ, "map[string]"); ok {
		if n != nil {
			n = cmp.Or(n.mapValue(), n) // some maps are declared as their value
		}
		a.bind(value, n)
		return
	}
	name := strings.TrimPrefix(typ, "*")
	if _, isEnum := a.spec.Enums[name]; isEnum || !token.IsIdentifier(name) || !token.IsExported(name) {
		return
	}
	s := a.structNamed(name)
	if n != nil {
		a.addMembers(s, n.members())
	}
}

func (a *area) addMembers(s *structType, members map[string]*node) {
	for _, name := range sortedKeys(members) {
		n := members[name]
		typ := cmp.Or(a.override(s.name, name), a.shape(n, s.name+a.fieldName(name)))
		if typ != "none" {
			f := s.field(name)
			f.nodes = append(f.nodes, n)
			a.bind(typ, n)
		}
	}
}

// structNamed returns a struct, which starts with the fields that the overlay adds.
func (a *area) structNamed(name string) *structType {
	if s := a.structs[name]; s != nil {
		return s
	}
	s := &structType{name: name, fields: map[string]*field{}}
	a.structs[name] = s
	spec := a.spec.Structs[name]
	for _, key := range spec.Like {
		for _, schema := range a.schemas {
			if e := schema.endpoints[strings.Replace(key, "_", " ", 1)]; e != nil {
				members := e.Parameters.members()
				delete(members, "delete")
				delete(members, "lock-token")
				a.addMembers(s, members)
			}
		}
	}
	if strings.HasSuffix(name, "Options") {
		return s // a parameter that no schema has would be refused
	}
	for _, typ := range sortedKeys(spec.Fields) {
		for _, member := range spec.Fields[typ] {
			if typ != "none" {
				s.field(member)
				a.bind(typ, nil)
			}
		}
	}
	return s
}

func (a *area) fieldName(name string) string { return cmp.Or(a.renamed(name), a.spell.exported(name)) }

func (a *area) fieldKey(s *structType, f *field) string { return a.name + " " + s.name + "." + f.name }

var memberPattern = regexp.MustCompile(`^[\w.-]+(\[n\])?$`)

func (a *area) finishStruct(s *structType) {
	var goNames []string
	if !s.options {
		goNames = append(goNames, "Extra")
	}
	if len(s.fields) == 0 {
		a.failf("%s has no fields: add some, or make it raw", s.name)
	}
	for _, name := range sortedKeys(s.fields) {
		f := s.fields[name]
		if !memberPattern.MatchString(name) {
			a.failf("%s has a member %q that cannot be a field: give it the type none", s.name, name)
		}
		promisedName, promisedType, _ := strings.Cut(a.promised[a.fieldKey(s, f)], " ")
		f.goName = cmp.Or(promisedName, a.fieldName(name))
		f.required = s.options && len(f.versions) == len(s.versions) && !slices.ContainsFunc(f.nodes, (*node).optional)
		a.settleType(s, f, promisedType)
		goNames = append(goNames, f.goName)
	}
	a.checkNames("fields of "+s.name, goNames)
}

// settleType keeps a promised type where it still fits: a field does not become a pointer or an enum.
func (a *area) settleType(s *structType, f *field, promised string) {
	given := a.override(s.name, f.name)
	f.kind = strings.TrimPrefix(given, "*")
	if given == "" {
		f.kind = a.declaredKind(s, f)
	}
	_, givenEnum := a.spec.Enums[f.kind]
	if givenEnum || (given == "" && f.kind == "string" && strings.TrimPrefix(promised, "*") != "string") {
		f.kind = cmp.Or(a.enumOf(s.name, f), f.kind)
	}
	f.goType = goType(f.kind)
	switch {
	case strings.HasSuffix(f.name, familySuffix):
		f.goType = "map[int]" + f.goType
	case strings.TrimPrefix(promised, "*") == f.goType:
		f.goType = promised
	case strings.HasPrefix(given, "*") || f.narrows || needsPointer(s, f):
		f.goType = "*" + f.goType
	}
}

// declaredKind returns the type that serves every declaration of a field.
func (a *area) declaredKind(s *structType, f *field) string {
	kind := ""
	for _, n := range f.nodes {
		next := a.shape(n, s.name+a.fieldName(f.name))
		if s.options {
			next = strings.Replace(next, "raw", "string", 1)
		}
		pair := []string{kind, next}
		slices.Sort(pair)
		switch strings.Join(pair, " ") {
		case "float64 int":
			kind = "float64"
		case "list string", "[]string list":
			kind = "list"
		case " " + next, next + " " + next:
			kind = next
		default:
			switch {
			case strings.HasSuffix(kind, "raw"):
				kind = next
			case !strings.HasSuffix(next, "raw"):
				a.failf("%s.%s is declared as both %s and %s: give it a type", s.name, f.name, kind, next)
			}
		}
	}
	if kind == "int" && slices.Contains(a.common.Wide, f.name) {
		return "int64"
	}
	return kind
}

// needsPointer reports whether a field's zero value would be taken for "unset", or the other way round.
func needsPointer(s *structType, f *field) bool {
	switch f.kind {
	case "bool", "int", "int64", "float64":
	case "string":
		// Without a list of settings to delete, empty text is the only way to clear one.
		clearable := slices.Contains([]string{"comment", "description", "notes", "email", "firstname", "lastname"}, f.name)
		canDelete := s.fields["delete"] != nil && s.fields["delete"].newest().Type != "boolean"
		return s.update && clearable && !canDelete && !f.required
	default:
		return false
	}
	mayBeZero := slices.ContainsFunc(f.nodes, func(n *node) bool {
		minimum, _ := strconv.ParseFloat(string(n.Minimum), 64)
		return minimum <= 0 && n.formatName() != "pve-vmid"
	})
	if s.options {
		return mayBeZero && !f.required
	}
	return mayBeZero && slices.ContainsFunc(f.nodes, func(n *node) bool {
		return n.optional() && n.Default != "" && n.Default != "0"
	})
}

// enumOf adds a field's values to its enum, and returns the enum's name, or "" if it has none.
func (a *area) enumOf(owner string, f *field) string {
	var values []string
	name := ""
	for _, n := range f.nodes {
		for _, value := range n.Enum {
			values = append(values, string(value))
			name = cmp.Or(name, a.spec.Enums.typeOf(f.name+"="+string(value)))
		}
	}
	if len(values) == 0 {
		return ""
	}
	name = cmp.Or(f.givenEnum(), name, a.spec.Enums.typeOf(f.name), a.common.Enums.typeOf(f.name),
		strings.TrimSuffix(owner, "Options")+f.goName)
	if a.enums[name] == nil {
		a.enums[name] = &enumType{name: name, constants: map[string]string{}}
	}
	for _, value := range values {
		key := name + "=" + value
		a.enums[name].constants[value] = cmp.Or(a.promised[a.name+" "+key], a.renamed(key), name+a.spell.exported(value))
	}
	return name
}

func (f *field) givenEnum() string {
	if token.IsExported(f.kind) {
		return f.kind
	}
	return ""
}

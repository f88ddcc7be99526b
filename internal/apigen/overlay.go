package main

import (
	"bytes"
	"embed"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

//go:embed overlay/*.yaml
var overlayFiles embed.FS

// overlay holds what the schemas lack. Each file in the folder is a package, except common.yaml, whose rules hold
// wherever a package has none of its own.
type overlay struct {
	common areaSpec
	areas  map[string]areaSpec
}

// areaSpec is one file. Where it gives a type, that is a Go type or one of these words:
//
//	secret  api.Secret
//	raw     json.RawMessage
//	task    proxmox.UPID
//	list    []string, which travels as one value with separators; intlist is the same for []int
//	none    nothing: a method returns only an error, and a field is left out
//
// Any other name that has no package is an enum if Enums has it, and a struct if not. The struct gets the fields
// that the schema declares at that place.
type areaSpec struct {
	Doc        string // follows "Package NAME covers"
	Operations map[string]operationSpec
	Structs    map[string]structSpec

	// Fields changes the type of each field of a name, in all structs.
	Fields fieldsByType
	// Enums names the enums. Each is for "field", or for "field=value": the field where it has that value.
	Enums fieldsByType
	// Comments has the comment of each field, by "Struct.Field", "Field.type" or "Field". The last is also the
	// spelling of each name in the schema that has the same letters.
	Comments map[string]string
	// Words are further spellings, for parts of names and for the values of enums.
	Words words
	// Wide lists the integers that need 64 bits: times, and sizes in bytes.
	Wide words
	// Blanks lists the formats of lists that are sent with blanks, since some of the server splits only at those.
	Blanks words
	// Rename gives a Go name to a "field", an "{argument}" or an "Enum=value".
	Rename map[string]string
}

type operationSpec struct {
	Name    string
	Returns string // the type of the result
	Options string // the name of an options struct that operations share
	Via     string // a function of package call that sends it: Once, NeverNull, Index, Agent, Bytes, Upload or Backup
	Narrows words  // the parameters without which it acts on everything
	Prefer  string // the method of package proxmox that is safer
	Note    string
}

type structSpec struct {
	Like   words        // operations, with _ for the blank, whose parameters come back as fields
	Fields fieldsByType // added to the declared ones, or in their place
}

// words is a list that is written with blanks.
type words []string

func (w *words) UnmarshalYAML(n *yaml.Node) error {
	var text string
	err := n.Decode(&text)
	*w = strings.Fields(text)
	return err
}

// fieldsByType lists the names in the schema that have each type.
type fieldsByType map[string]words

// typeOf returns "" for a name that is not listed.
func (f fieldsByType) typeOf(name string) string {
	for _, typ := range sortedKeys(f) {
		if slices.Contains(f[typ], name) {
			return typ
		}
	}
	return ""
}

func loadOverlay() (overlay, error) {
	o := overlay{areas: map[string]areaSpec{}}
	entries, err := overlayFiles.ReadDir("overlay")
	if err != nil {
		return o, err
	}
	for _, entry := range entries {
		text, err := overlayFiles.ReadFile(path.Join("overlay", entry.Name()))
		if err != nil {
			return o, err
		}
		var spec areaSpec
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		if err := decoder.Decode(&spec); err != nil {
			return o, fmt.Errorf("overlay/%s: %w", entry.Name(), err)
		}
		o.areas[strings.TrimSuffix(entry.Name(), ".yaml")] = spec
	}
	o.common = o.areas["common"]
	delete(o.areas, "common")
	return o, nil
}

// areaOf returns the package that lists an operation. A new operation goes with the one whose path is most alike.
func (o overlay) areaOf(key string) string {
	best, bestLength := "cluster", 0
	_, route, _ := strings.Cut(key, " ")
	parts := strings.Split(route, "/")[1:]
	for name, spec := range o.areas {
		if _, listed := spec.Operations[key]; listed {
			return name
		}
	}
	for _, name := range sortedKeys(o.areas) {
		for other := range o.areas[name].Operations {
			otherParts := strings.Split(other, "/")[1:]
			shared := 0
			for shared < min(len(parts), len(otherParts)) && parts[shared] == otherParts[shared] {
				shared++
			}
			length := 2 * shared
			if shared == len(otherParts) {
				length++ // a parent beats a sibling
			}
			if length > bestLength {
				best, bestLength = name, length
			}
		}
	}
	return best
}

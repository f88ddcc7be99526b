package apicheck

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// It walks the module, so that a new public package is checked without being listed.
func TestEveryExportedFieldHasAComment(t *testing.T) {
	skipped := []string{
		"examples",
	}
	checked := 0
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(filepath.ToSlash(path), root+"/")
		if entry.Name() == "internal" || entry.Name() == "testdata" || slices.Contains(skipped, name) {
			return fs.SkipDir
		}
		if strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
			checked++
			if fields := uncommentedFields(t, path, nil); len(fields) > 0 {
				t.Errorf("%s: no comment on %s", name, strings.Join(fields, ", "))
			}
		}
		return nil
	}))
	assert.Positive(t, checked)
}

func TestACommentCoversOnlyTheFieldsThatItIsAbout(t *testing.T) {
	const source = `package p
type T struct {
	// Above and Named are both explained here.
	Above  int
	Named  int
	Bare   int
	Beside int // explained here
	hidden int
	Embedded
	Inner struct{ Deep int } // explained here

	Named2, Other int
}
type private struct{ Field int }`
	assert.Equal(t, []string{"T.Bare", "T.Named2", "T.Other", "T.Deep"}, uncommentedFields(t, "p.go", source))
}

// uncommentedFields reads the file at path, or source if that is not nil. A field counts as commented if it has a
// comment above or beside it, or if the comment above its group of adjacent fields names it.
func uncommentedFields(t *testing.T, path string, source any) (missing []string) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, source, parser.ParseComments|parser.SkipObjectResolution)
	require.NoError(t, err)
	if ast.IsGenerated(file) {
		return nil
	}
	var typeName string
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl, *ast.ValueSpec:
			return false
		case *ast.TypeSpec:
			typeName = node.Name.Name
			return node.Name.IsExported()
		case *ast.StructType:
			for _, name := range uncommentedIn(positions, node) {
				missing = append(missing, typeName+"."+name)
			}
		}
		return true
	})
	return missing
}

func uncommentedIn(positions *token.FileSet, s *ast.StructType) (missing []string) {
	var groupWords []string
	lastLine := 0
	for _, field := range s.Fields.List {
		if positions.Position(field.Pos()).Line > lastLine+1 { // a blank line or a comment begins a group
			groupWords = strings.FieldsFunc(field.Doc.Text(), func(r rune) bool { return strings.ContainsRune(" \n,.:;()", r) })
		}
		lastLine = positions.Position(field.End()).Line
		if field.Doc != nil || field.Comment != nil {
			continue
		}
		for _, name := range field.Names {
			if name.IsExported() && !slices.Contains(groupWords, name.Name) {
				missing = append(missing, name.Name)
			}
		}
	}
	return missing
}

package apicheck

import (
	"bytes"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../.."

var publicPackages = strings.Fields(`cloudinit disks otelpvekit placement proxmox proxmox/api proxmox/fleet proxmox/guest
	proxmox/inventory proxmox/provision proxmox/proxmoxtest proxmox/snippets proxmox/templates`)

// documented is a package as its documentation shows it.
type documented struct {
	*doc.Package
	examples []*doc.Example
	funcs    []*doc.Func // with constructors and methods
	values   []*doc.Value
}

func forEachPackage(t *testing.T, check func(*testing.T, documented)) {
	for _, dir := range publicPackages {
		t.Run(dir, func(t *testing.T) { check(t, read(t, dir)) })
	}
}

func read(t *testing.T, dir string) documented {
	paths, err := filepath.Glob(filepath.Join(root, dir, "*.go"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	positions, files := token.NewFileSet(), make([]*ast.File, len(paths))
	for i, path := range paths {
		files[i], err = parser.ParseFile(positions, path, nil, parser.ParseComments)
		require.NoError(t, err)
	}
	p := documented{examples: doc.Examples(files...)}
	p.Package, err = doc.NewFromFiles(positions, files, dir)
	require.NoError(t, err)
	p.funcs, p.values = p.Funcs, slices.Concat(p.Consts, p.Vars)
	for _, typ := range p.Types {
		p.funcs, p.values = slices.Concat(p.funcs, typ.Funcs, typ.Methods), slices.Concat(p.values, typ.Consts, typ.Vars)
	}
	return p
}

func TestEveryExportedNameHasAComment(t *testing.T) {
	forEachPackage(t, func(t *testing.T, p documented) {
		assert.True(t, strings.HasPrefix(p.Doc, "Package "+p.Name+" "), "the overview")
		for _, typ := range p.Types {
			assert.Contains(t, typ.Doc, typ.Name)
		}
		for _, f := range p.funcs {
			assert.True(t, strings.HasPrefix(f.Doc, f.Name+" "), "%s %s", f.Recv, f.Name)
		}
		for _, group := range p.values {
			for _, spec := range group.Decl.Specs {
				value := spec.(*ast.ValueSpec)
				assert.NotEmpty(t, group.Doc+value.Doc.Text()+value.Comment.Text(), value.Names)
			}
		}
	})
}

func TestEveryPackageHasAnExampleWithCheckedOutput(t *testing.T) {
	forEachPackage(t, func(t *testing.T, p documented) {
		assert.True(t, slices.ContainsFunc(p.examples, func(e *doc.Example) bool { return e.Output != "" }))
	})
}

func TestTheContextComesFirstAndOptionsLastByValue(t *testing.T) {
	forEachPackage(t, func(t *testing.T, p documented) {
		for _, f := range p.funcs {
			params := f.Decl.Type.Params.List
			for i, param := range params {
				switch typ := types.ExprString(param.Type); {
				case typ == "context.Context":
					assert.Zero(t, i, "%s %s", f.Recv, f.Name)
				case strings.HasSuffix(typ, "Options") && !strings.HasPrefix(typ, "func"):
					assert.True(t, i == len(params)-1 && typ[0] != '*', "%s %s", f.Recv, f.Name)
				}
			}
		}
	})
}

func TestNoSourceFileHasMoreThan500Lines(t *testing.T) {
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, "_gen.go") {
			return err
		}
		source, err := os.ReadFile(path)
		assert.LessOrEqual(t, bytes.Count(source, []byte("\n")), 500, path)
		return err
	}))
}

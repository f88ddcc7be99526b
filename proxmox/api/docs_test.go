package api_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pvekit/pvekit/internal/schemacheck"
	"github.com/pvekit/pvekit/proxmox"
)

// inspect visits the generated code, and returns the comment of each method by "package.Name".
func inspect(t *testing.T, visit func(file string, n ast.Node)) map[string]string {
	files, err := filepath.Glob("*/*_gen.go")
	require.NoError(t, err)
	comments := map[string]string{}
	for _, file := range files {
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ParseComments|parser.SkipObjectResolution)
		require.NoError(t, err)
		for n := range ast.Preorder(parsed) {
			if f, ok := n.(*ast.FuncDecl); ok && f.Recv != nil {
				comments[parsed.Name.Name+"."+f.Name.Name] = strings.Join(strings.Fields(f.Doc.Text()), " ")
			}
			visit(file, n)
		}
	}
	return comments
}

func TestEveryFieldIsExplainedAndTyped(t *testing.T) {
	inspect(t, func(file string, n ast.Node) {
		switch n := n.(type) {
		case *ast.Field:
			if n.Tag != nil {
				assert.NotEmpty(t, n.Doc.Text(), "%s: %s", file, n.Names)
				assert.NotContains(t, n.Doc.Text(), `Proxmox's "`, "%s: the overlay has no comment for %s", file, n.Names)
			}
		case *ast.Ident:
			assert.NotEqual(t, "any", n.Name, file)
		case *ast.InterfaceType:
			t.Errorf("%s has an interface", file)
		}
	})
}

func TestEveryMethodsCommentHasItsOperationPrivilegesVersionsAndGoodLinks(t *testing.T) {
	comments := inspect(t, func(string, ast.Node) {})
	services := map[string]reflect.Type{}
	for f := range reflect.TypeFor[proxmox.Client]().Fields() {
		if f.IsExported() {
			services[f.Type.Elem().Name()] = f.Type
		}
	}
	schemas, _ := schemacheck.Load() // without them the versions are not compared
	link := regexp.MustCompile(`\[(?:proxmox\.)?(Client|\w+Service)\.(\w+)\]`)
	for _, o := range operations(t, nil) {
		comment := comments[o.String()]
		assert.True(t, strings.HasPrefix(comment, o.name+" calls "+o.key()+"."), comment)
		_, versions, found := strings.Cut(comment[max(strings.Index(comment, "Privileges"), 0):], "Proxmox VE ")
		assert.True(t, found && strings.Contains(comment, "Privileges"), comment)
		for version, schema := range schemas {
			_, has := schema.Paths[o.route][o.method]
			assert.Equal(t, has, strings.Contains(versions, version), comment)
		}
		for _, m := range link.FindAllStringSubmatch(comment, -1) {
			_, exists := comments[o.area+"."+m[2]]
			if service := services[m[1]]; service != nil {
				_, exists = service.MethodByName(m[2])
			}
			assert.True(t, exists, "%v links to %s", o, m[0])
		}
	}
	assert.Contains(t, comments["qemu.Destroy"], "Prefer [proxmox.VMService.Destroy], which is safer. Privileges: VM.Allocate on /vms/{vmid}.")
}

package structure

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

const module = "github.com/med/med/"

// mayImport lists, for each folder, the others that its packages may import. Data goes down the list:
// from bytes to events, to states, to packets' paths, to verdicts. Every folder may import network.
var mayImport = map[string][]string{
	"network":          {},
	"internal/packet":  {},
	"internal/codec":   {"packet"},
	"internal/sys":     {"packet", "codec"},
	"internal/store":   {"packet", "sys"},
	"internal/state":   {"packet", "codec", "store"},
	"internal/source":  {"packet", "codec", "sys", "store", "state"},
	"internal/engine":  {"packet", "codec", "store", "state"},
	"internal/verdict": {"packet", "codec", "store", "state", "engine"},
	"internal/fault":   {"packet", "codec", "sys"},
	"internal/lab":     {"packet", "codec", "sys", "store", "state", "fault"},
	"internal/app":     {"packet", "codec", "sys", "store", "state", "source", "engine", "verdict", "fault", "lab"},
	"cmd/med":          {"packet", "codec", "sys", "store", "state", "source", "verdict", "fault", "lab", "app", "traces/samples"},

	"traces":   {"store"},
	"monitor":  {"source"},
	"replay":   {"state", "traces"},
	"debugger": {"state", "verdict", "replay"},
	"emulator": {"state", "lab", "replay", "fracker"},
	"fracker":  {"fault"},
}

// load reads the module's packages, without their tests, and fails if one does not compile.
func load(t *testing.T, mode packages.LoadMode, env ...string) []*packages.Package {
	t.Helper()
	config := &packages.Config{Mode: mode | packages.NeedName, Dir: "../..", Env: slices.Concat(os.Environ(), []string{"CGO_ENABLED=0"}, env)}
	loaded, err := packages.Load(config, "./...")
	if err != nil || len(loaded) == 0 {
		t.Fatalf("%d packages: %v", len(loaded), err)
	}
	for p := range packages.Postorder(loaded) {
		for _, err := range p.Errors {
			t.Error(err)
		}
	}
	return loaded
}

// folderOf returns the key in mayImport of one of the module's packages, and "" for any other.
func folderOf(path string) string {
	rest, ours := strings.CutPrefix(path, module)
	if !ours {
		return ""
	}
	parts := strings.Split(rest, "/")
	if parts[0] == "internal" || parts[0] == "cmd" {
		return parts[0] + "/" + parts[1]
	}
	return parts[0]
}

func isPublic(path string) bool {
	folder := folderOf(path)
	return mayImport[folder] != nil && !strings.Contains(folder, "/")
}

func TestImportsRunOneWay(t *testing.T) {
	for _, p := range load(t, packages.NeedImports) {
		folder := folderOf(p.PkgPath)
		if folder == "test" || folder == "internal/testkit" {
			continue
		}
		allowed, known := mayImport[folder]
		if !known {
			t.Errorf("%s is in a new folder", p.PkgPath)
		}
		for path := range p.Imports {
			other := folderOf(path)
			listed := slices.Contains(allowed, strings.TrimPrefix(other, "internal/")) || slices.Contains(allowed, strings.TrimPrefix(path, module))
			if path == "testing" || other != "" && other != folder && other != "network" && !listed {
				t.Errorf("%s imports %s, but %s may import only %v", p.PkgPath, path, folder, allowed)
			}
		}
	}
}

// An init function can reach round the imports, so the product has none.
func TestNoPackageHasAnInitFunction(t *testing.T) {
	for _, p := range load(t, packages.NeedFiles|packages.NeedCompiledGoFiles|packages.NeedSyntax) {
		for _, file := range p.Syntax {
			for _, declaration := range file.Decls {
				if f, ok := declaration.(*ast.FuncDecl); ok && f.Recv == nil && f.Name.Name == "init" {
					t.Errorf("%s has an init function", p.PkgPath)
				}
			}
		}
	}
}

// Checking the types finds what a cross-compiler would, without its minutes on a cold cache.
func TestCompilesForOtherSystems(t *testing.T) {
	for _, platform := range [][2]string{{"darwin", "arm64"}, {"windows", "amd64"}} {
		t.Run(platform[0], func(t *testing.T) {
			load(t, packages.NeedTypes|packages.NeedSyntax|packages.NeedImports|packages.NeedDeps, "GOOS="+platform[0], "GOARCH="+platform[1])
		})
	}
}

func TestPublicPackagesAreExplained(t *testing.T) {
	for _, p := range load(t, packages.NeedFiles) {
		if !isPublic(p.PkgPath) {
			continue
		}
		lacks := map[string]bool{"a package comment": true, "an Example": true}
		files, _ := filepath.Glob(filepath.Join(p.Dir, "*.go"))
		for _, path := range files {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			if strings.HasPrefix(file.Doc.Text(), "Package "+p.Name+" ") {
				delete(lacks, "a package comment")
			}
			if len(doc.Examples(file)) > 0 {
				delete(lacks, "an Example")
			}
		}
		if len(lacks) > 0 {
			t.Errorf("%s lacks %q", p.PkgPath, slices.Sorted(maps.Keys(lacks)))
		}
	}
}

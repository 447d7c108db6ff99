package structure

import (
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

// mayReach lists, for each public package and all beneath it, the others that it may depend on.
var mayReach = map[string][]string{
	"network":  {},
	"traces":   {"network"},
	"fracker":  {"network", "traces"},
	"monitor":  {"network", "traces"},
	"replay":   {"network", "traces"},
	"debugger": {"network", "traces", "replay"},
	"emulator": {"network", "traces", "replay", "fracker"},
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

// topFolder returns the top-level folder of one of the module's packages, and "" for any other.
func topFolder(path string) string {
	if rest, ours := strings.CutPrefix(path, module); ours {
		top, _, _ := strings.Cut(rest, "/")
		return top
	}
	return ""
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

func isPublic(path string) bool { return mayReach[topFolder(path)] != nil && !isInternal(path) }

func TestImportsRunOneWay(t *testing.T) {
	for _, p := range load(t, packages.NeedImports|packages.NeedDeps) {
		top := topFolder(p.PkgPath)
		allowed, public := mayReach[top]
		if !public && !slices.Contains([]string{"cmd", "internal", "test"}, top) {
			t.Errorf("%s is in a new top-level folder", p.PkgPath)
		}
		for dependency := range packages.Postorder([]*packages.Package{p}) {
			path := dependency.PkgPath
			other := topFolder(path)
			if public && other != top && mayReach[other] != nil && !slices.Contains(allowed, other) {
				t.Errorf("%s depends on %s, but %s may reach only %v", p.PkgPath, path, top, allowed)
			}
			if top == "network" && other == "internal" || (public || top == "cmd") && path == "testing" {
				t.Errorf("%s depends on %s", p.PkgPath, path)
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

package structure

import (
	"cmp"
	"fmt"
	"go/types"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/med/med/internal/testkit/promised"
)

// An api lists what a package exports, one feature a line.
type api struct {
	t     *testing.T
	pkg   *types.Package
	lines []string
	// aliases gives the public name of each internal type that has one.
	aliases map[string]string
}

func TestPublicAPI(t *testing.T) {
	var lines []string
	public := slices.DeleteFunc(load(t, packages.NeedTypes), func(p *packages.Package) bool { return !isPublic(p.PkgPath) })
	aliases := map[string]string{}
	for _, p := range public {
		for _, name := range p.Types.Scope().Names() {
			if object, ok := p.Types.Scope().Lookup(name).(*types.TypeName); ok && object.IsAlias() {
				aliases[types.Unalias(object.Type()).String()] = p.PkgPath + "." + name
			}
		}
	}
	for _, p := range public {
		a := api{t: t, pkg: p.Types, aliases: aliases}
		for _, name := range p.Types.Scope().Names() {
			if object := p.Types.Scope().Lookup(name); object.Exported() {
				a.addObject(object)
			}
		}
		lines = append(lines, a.lines...)
	}
	promised.Keep(t, "api.txt", lines)
}

var qualifiedName = regexp.MustCompile(`\w[\w./-]*\.[A-Za-z]\w*`)

// add lists a feature, and fails the test if its type shows an internal one that has no public name.
func (a *api) add(what string, t types.Type, more string) {
	if signature, ok := t.(*types.Signature); ok {
		t = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	text := qualifiedName.ReplaceAllStringFunc(t.String(), func(name string) string {
		if name = cmp.Or(a.aliases[name], name); strings.Contains(name, "/internal/") {
			a.t.Errorf("%s: %s shows %s, which has no public name", a.pkg.Path(), what, name)
		}
		return path.Base(strings.TrimPrefix(name, a.pkg.Path()+"."))
	})
	a.lines = append(a.lines, strings.TrimSpace(fmt.Sprintf("%s: %s %s %s", a.pkg.Name(), what, text, more)))
}

// unnamed drops the names of parameters, which may change.
func unnamed(tuple *types.Tuple) *types.Tuple {
	var variables []*types.Var
	for v := range tuple.Variables() {
		variables = append(variables, types.NewParam(0, nil, "", v.Type()))
	}
	return types.NewTuple(variables...)
}

func (a *api) addObject(object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		a.add("const "+object.Name(), object.Type(), "= "+object.Val().ExactString())
	case *types.TypeName:
		a.addType(object)
	case *types.Var:
		a.add("var "+object.Name(), object.Type(), "")
	default:
		a.add(object.Name(), object.Type(), "")
	}
}

func (a *api) addType(object *types.TypeName) {
	name := object.Name()
	if fields, ok := object.Type().Underlying().(*types.Struct); ok {
		a.add("type "+name, types.NewStruct(nil, nil), "")
		for i := range fields.NumFields() {
			if field := fields.Field(i); field.Exported() {
				key, _, _ := strings.Cut(reflect.StructTag(fields.Tag(i)).Get("json"), ",")
				if key != "" {
					key = "json:" + key
				}
				a.add(name+"."+field.Name(), field.Type(), key)
			}
		}
	} else {
		a.add("type "+name, object.Type().Underlying(), "")
	}
	for method := range types.NewMethodSet(types.NewPointer(types.Unalias(object.Type()))).Methods() {
		if method.Obj().Exported() {
			a.add(name+"."+method.Obj().Name(), method.Type(), "")
		}
	}
}

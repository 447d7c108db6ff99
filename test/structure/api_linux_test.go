package structure

import (
	"fmt"
	"go/types"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/med/med/internal/testenv/promised"
)

// An api lists what a package exports, one feature a line.
type api struct {
	t     *testing.T
	pkg   *types.Package
	lines []string
}

func TestPublicAPI(t *testing.T) {
	var lines []string
	for _, p := range load(t, packages.NeedTypes) {
		if !isPublic(p.PkgPath) {
			continue
		}
		a := api{t: t, pkg: p.Types}
		for _, name := range p.Types.Scope().Names() {
			if object := p.Types.Scope().Lookup(name); object.Exported() {
				a.addObject(object)
			}
		}
		lines = append(lines, a.lines...)
	}
	promised.Keep(t, "api.txt", lines)
}

// add lists a feature, and fails the test if its type shows an internal one.
func (a *api) add(what string, t types.Type, more string) {
	if signature, ok := t.(*types.Signature); ok {
		t = types.NewSignatureType(nil, nil, nil, unnamed(signature.Params()), unnamed(signature.Results()), signature.Variadic())
	}
	text := types.TypeString(t, func(p *types.Package) string {
		if isInternal(p.Path()) {
			a.t.Errorf("%s: %s shows a type of %s", a.pkg.Path(), what, p.Path())
		}
		if p == a.pkg {
			return ""
		}
		return p.Name()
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
	if object.IsAlias() {
		a.add("type "+name+" =", types.Unalias(object.Type()), "")
		return
	}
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
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			a.add(name+"."+method.Obj().Name(), method.Type(), "")
		}
	}
}

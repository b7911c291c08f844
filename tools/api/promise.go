package main

import (
	"errors"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// readManual returns the text of the README and of the pages directly in docs.
func readManual() (pages []string, err error) {
	names, err := filepath.Glob("docs/*.md")
	for _, name := range append(names, "README.md") {
		text, readErr := os.ReadFile(name)
		pages, err = append(pages, string(text)), errors.Join(err, readErr)
	}
	return pages, err
}

var (
	code      = regexp.MustCompile("(?s)```go.*?```|```.*?```|`[^`]+`")
	exported  = regexp.MustCompile(`\b[A-Z]\w*`)
	qualified = regexp.MustCompile(`\b(\w+)\.([A-Z]\w*)`)
)

// promise holds the names that the manual shows. A page shows a name of a package if it has that word
// in code, and somewhere a qualified name of the package. The types that those names use count too.
type promise struct {
	words map[*types.Package]map[string]bool
	names map[types.Object]bool // at the top of their packages
}

func promised(public []*types.Package, pages []string) *promise {
	p := &promise{words: map[*types.Package]map[string]bool{}, names: map[types.Object]bool{}}
	for _, pkg := range public {
		p.words[pkg] = map[string]bool{}
	}
	for _, page := range pages {
		text := strings.Join(slices.DeleteFunc(code.FindAllString(page, -1), func(piece string) bool {
			return strings.HasPrefix(piece, "```") && !strings.HasPrefix(piece, "```go")
		}), " ")
		uses := qualified.FindAllStringSubmatch(text, -1)
		for _, pkg := range public {
			if slices.ContainsFunc(uses, func(use []string) bool { return use[1] == pkg.Name() && pkg.Scope().Lookup(use[2]) != nil }) {
				for _, word := range exported.FindAllString(text, -1) {
					p.words[pkg][word] = true
				}
			}
		}
	}
	for pkg, words := range p.words {
		for word := range words {
			p.add(pkg.Scope().Lookup(word))
		}
	}
	return p
}

// showsMember reports whether a field or method of one of a package's types is promised.
func (p *promise) showsMember(pkg *types.Package, member types.Object) bool {
	return member.Exported() && (p.words[pkg][member.Name()] || slices.Contains([]string{"Error", "Unwrap", "String"}, member.Name()))
}

func (p *promise) add(object types.Object) {
	if object == nil || p.words[object.Pkg()] == nil || p.names[object] {
		return
	}
	p.names[object] = true
	if _, isType := object.(*types.TypeName); !isType {
		p.follow(object.Pkg(), object.Type())
		return
	}
	p.follow(object.Pkg(), object.Type().Underlying())
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if p.showsMember(object.Pkg(), method.Obj()) {
			p.follow(object.Pkg(), method.Type())
		}
	}
}

// follow adds the named types that a type is made of.
func (p *promise) follow(pkg *types.Package, t types.Type) {
	switch t := t.(type) {
	case interface{ Obj() *types.TypeName }:
		if parameter, ok := t.(*types.TypeParam); ok {
			p.follow(pkg, parameter.Constraint())
		} else {
			p.add(t.Obj())
		}
	case *types.Map:
		p.follow(pkg, t.Key())
		p.follow(pkg, t.Elem())
	case interface{ Elem() types.Type }:
		p.follow(pkg, t.Elem())
	case *types.Signature:
		for parameter := range t.TypeParams().TypeParams() {
			p.follow(pkg, parameter)
		}
		for _, v := range slices.Concat(slices.Collect(t.Params().Variables()), slices.Collect(t.Results().Variables())) {
			p.follow(pkg, v.Type())
		}
	case *types.Struct:
		for field := range t.Fields() {
			if p.showsMember(pkg, field) {
				p.follow(pkg, field.Type())
			}
		}
	case *types.Interface:
		for method := range t.Methods() {
			if p.showsMember(pkg, method) {
				p.follow(pkg, method.Type())
			}
		}
	}
	if named, ok := t.(*types.Named); ok {
		for argument := range named.TypeArgs().Types() {
			p.follow(pkg, argument)
		}
	}
}

package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// imports has packages by the path that imports them.
type imports map[string]*types.Package

func (m imports) Import(path string) (*types.Package, error) {
	if m[path] == nil {
		return nil, fmt.Errorf("no package %s", path)
	}
	return m[path], nil
}

// load returns the module's public packages, and all that they import. It reads source and compiles
// nothing, so that the packages behind -tags cu need no CUDA headers.
func load() (public []*types.Package, all imports, err error) {
	roots, err := packages.Load(&packages.Config{
		Mode:       packages.NeedName | packages.NeedFiles | packages.NeedImports | packages.NeedDeps,
		Env:        append(os.Environ(), "GOOS=linux", "GOARCH=amd64", "CGO_ENABLED=1"),
		BuildFlags: []string{"-tags=cu"},
	}, "./...")
	if err != nil {
		return nil, nil, err
	}
	roots = slices.DeleteFunc(roots, func(pkg *packages.Package) bool { return pkg.Name == "main" || isInternal(pkg.PkgPath) })
	all = imports{"unsafe": types.Unsafe}
	positions := token.NewFileSet()
	for pkg := range packages.Postorder(roots) {
		if len(pkg.Errors) > 0 {
			return nil, nil, pkg.Errors[0]
		}
		if all[pkg.PkgPath] != nil {
			continue
		}
		files := make([]*ast.File, len(pkg.GoFiles))
		for i, name := range pkg.GoFiles {
			if files[i], err = parser.ParseFile(positions, name, nil, parser.SkipObjectResolution); err != nil {
				return nil, nil, err
			}
		}
		direct := imports{}
		for path, imported := range pkg.Imports {
			direct[path] = all[imported.PkgPath]
		}
		config := types.Config{Importer: direct, IgnoreFuncBodies: true, FakeImportC: true, Error: func(error) {}}
		all[pkg.PkgPath], err = config.Check(pkg.PkgPath, positions, files, nil)
		if slices.Contains(roots, pkg) { // in the others, declarations that use C are errors
			if err != nil {
				return nil, nil, err
			}
			public = append(public, all[pkg.PkgPath])
		}
	}
	if len(public) == 0 {
		return nil, nil, errors.New("found no public package")
	}
	return public, all, nil
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }

// check returns the package that one file of declarations makes.
func check(text string, imports types.Importer) (*types.Package, error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, "", text, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: imports, IgnoreFuncBodies: true}
	return config.Check(importComment(text), positions, []*ast.File{file}, nil)
}

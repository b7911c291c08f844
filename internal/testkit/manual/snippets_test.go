package manual_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kiln/kiln/internal/testkit/manual"
)

// snippets type-checks blocks of Go, each beside testdata/given.go.
type snippets struct {
	positions *token.FileSet
	given     *ast.File
	importer  types.Importer
}

func newSnippets(t *testing.T) snippets {
	s := snippets{positions: token.NewFileSet()}
	s.given = must(parser.ParseFile(s.positions, "testdata/given.go", nil, 0))
	sources() // go test caches a result until a file that the test has read changes
	exports := map[string]string{}
	compile := func(paths ...string) {
		for _, line := range goList(t, nil, append([]string{"-e", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}, paths...)...) {
			path, file, _ := strings.Cut(line, " ")
			exports[path] = file
		}
	}
	var paths []string
	for _, spec := range s.given.Imports {
		paths = append(paths, must(strconv.Unquote(spec.Path.Value)))
	}
	compile(paths...)
	s.importer = importer.ForCompiler(s.positions, "gc", func(path string) (io.ReadCloser, error) {
		if exports[path] == "" {
			compile(path)
		}
		return os.Open(exports[path])
	})
	return s
}

var leadingImports = regexp.MustCompile(`^(\s*(//.*|import \([^)]*\)|import .*)\n)*`)

// parse reads a whole file, or declarations, or statements. Imports may come before either.
func (s snippets) parse(code manual.Excerpt) (*ast.File, error) {
	imports := leadingImports.FindString(code.Text)
	start, rest := fmt.Sprintf("/*line %s:1*/", code.Place()), code.Text[len(imports):]
	if strings.HasPrefix(strings.TrimSpace(rest), "package ") {
		return parser.ParseFile(s.positions, "", start+code.Text, 0)
	}
	if file, err := parser.ParseFile(s.positions, "", "package given;"+start+code.Text, 0); err == nil {
		return file, nil
	}
	return parser.ParseFile(s.positions, "", "package given;"+start+imports+"func _() {"+rest+"\n}", 0)
}

// check returns what the compiler would refuse, apart from names that a fragment leaves unused.
func (s snippets) check(code manual.Excerpt) error {
	file, err := s.parse(code)
	if err != nil {
		return err
	}
	files, fragment := []*ast.File{file}, file.Name.Name == s.given.Name.Name
	if fragment {
		files = append(files, s.given)
		if file.Imports == nil { // a snippet that shows its imports must show them all
			file.Decls = slices.Insert(file.Decls, 0, s.given.Decls[0])
		}
	}
	var faults []error
	config := types.Config{Importer: s.importer, Error: func(err error) {
		if !fragment || !strings.Contains(err.Error(), " and not used") {
			faults = append(faults, err)
		}
	}}
	_, _ = config.Check(file.Name.Name, s.positions, files, nil) // its error is the first that config.Error saw
	return errors.Join(faults...)
}

func TestGoSnippetsCompile(t *testing.T) {
	s, checked := newSnippets(t), 0
	for _, page := range must(manual.Read(root)) {
		for _, block := range page.Blocks {
			if block.Language != "go" {
				continue
			}
			checked++
			if err := s.check(block.Excerpt); err != nil {
				t.Errorf("%v\n(internal/testkit/manual/testdata/given.go has the names that a snippet may assume)", err)
			}
		}
	}
	if checked == 0 {
		t.Error("found no snippet")
	}
}

func TestRottenSnippetsAreFound(t *testing.T) {
	s := newSnippets(t)
	for code, want := range map[string]string{
		"m, err := kiln.Load(path)\nm.Free()":      "page.md:11:3: m.Free undefined",
		"out := model.Run(ctx, inputs)":            "assignment mismatch",
		"func f() { kiln.WithThreads(path) }":      "cannot use path",
		"model.Run(ctx, unheardOf)":                "undefined: unheardOf",
		"model.Run(ctx,":                           "expected",
		"import \"fmt\"\nfmt.Print(kiln.FP16)":     "undefined: kiln",
		"import \"" + module + "/gone\"\ngone.F()": "could not import",
		"package main\nfunc main() { y := 1 }":     "declared and not used",
	} {
		if err := s.check(manual.Excerpt{Path: "page.md", Line: 10, Text: code}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", code, err, want)
		}
	}
}

// Code would escape the checks in a block that names no language, or another one.
func TestBlocksNameTheirLanguage(t *testing.T) {
	goCode, command := regexp.MustCompile(`(?m)\bkiln\.(Load|With)\w*\(|\berr :?= |^func `), regexp.MustCompile(`(?m)^(\$ )?(bin/)?kiln `)
	for _, page := range must(manual.Read(root)) {
		for _, block := range page.Blocks {
			if block.Language != "go" && goCode.MatchString(block.Text) {
				t.Errorf("%s: mark this block as go", block.Place())
			}
			if block.Language != "sh" && block.Language != "console" && command.MatchString(block.Text) {
				t.Errorf("%s: mark this block as sh or console", block.Place())
			}
		}
	}
}

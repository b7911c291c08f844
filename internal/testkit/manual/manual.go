// Package manual reads the repository's Markdown pages, so that tests can hold them and the code to each other.
package manual

import (
	"bytes"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// Page is one Markdown file.
type Page struct {
	Path     string // from the repository's root
	Blocks   []Block
	Spans    []Excerpt // code within a line
	Links    []Excerpt // the targets of links and images
	Headings []Excerpt
}

// Excerpt is a piece of a page.
type Excerpt struct {
	Path string
	Line int
	Text string
}

// Place returns the excerpt's file and first line.
func (e Excerpt) Place() string { return fmt.Sprintf("%s:%d", e.Path, e.Line) }

// Block is a block of code. One that is only indented has no language.
type Block struct {
	Excerpt
	Language string
}

// Files returns the repository's files with an extension, apart from hidden ones and build outputs.
func Files(root fs.FS, extension string) (names []string, err error) {
	err = fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case entry.IsDir() && (entry.Name()[0] == '.' || name == "bin" || name == "dist"):
			return fs.SkipDir
		case path.Ext(name) == extension:
			names = append(names, name)
		}
		return nil
	})
	return names, err
}

// Read returns every page of the repository.
func Read(root fs.FS) ([]Page, error) {
	names, err := Files(root, ".md")
	if err != nil {
		return nil, err
	}
	pages := make([]Page, len(names))
	for i, name := range names {
		source, err := fs.ReadFile(root, name)
		if err != nil {
			return nil, err
		}
		pages[i] = Parse(name, bytes.ReplaceAll(source, []byte("\r\n"), []byte("\n")))
	}
	return pages, nil
}

// Parse reads one page, in GitHub's dialect.
func Parse(name string, source []byte) Page {
	page := Page{Path: name}
	at := func(offset int, text string) Excerpt {
		return Excerpt{name, 1 + bytes.Count(source[:max(offset, 0)], []byte("\n")), text}
	}
	for node := range descendants(goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))) {
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			code := at(node.Pos(), string(node.Lines().Value(source)))
			code.Line++ // past the fence
			page.Blocks = append(page.Blocks, Block{code, string(node.Language(source))})
		case *ast.CodeBlock:
			page.Blocks = append(page.Blocks, Block{Excerpt: at(node.Pos(), string(node.Lines().Value(source)))})
		case *ast.CodeSpan:
			page.Spans = append(page.Spans, at(node.Pos(), plain(node, source)))
		case *ast.Link:
			page.Links = append(page.Links, at(node.Pos(), string(node.Destination)))
		case *ast.Image:
			page.Links = append(page.Links, at(node.Pos(), string(node.Destination)))
		case *ast.Heading:
			page.Headings = append(page.Headings, at(node.Pos(), plain(node, source)))
		}
	}
	return page
}

func descendants(root ast.Node) func(func(ast.Node) bool) {
	return func(yield func(ast.Node) bool) {
		_ = ast.Walk(root, func(node ast.Node, entering bool) (ast.WalkStatus, error) { // fails only if this does
			if entering && !yield(node) {
				return ast.WalkStop, nil
			}
			return ast.WalkContinue, nil
		})
	}
}

// plain returns a node's text without markup, on one line.
func plain(node ast.Node, source []byte) string {
	var all []byte
	for node := range descendants(node) {
		if piece, ok := node.(*ast.Text); ok {
			all = append(all, piece.Value(source)...)
		}
	}
	return strings.ReplaceAll(string(all), "\n", " ")
}

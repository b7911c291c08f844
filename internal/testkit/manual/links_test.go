package manual_test

import (
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/kiln/kiln/internal/testkit/manual"
)

var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page manual.Page) (names []string) {
	for _, heading := range page.Headings {
		stem := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading.Text), ""), " ", "-")
		name := stem
		for n := 1; slices.Contains(names, name); n++ {
			name = fmt.Sprintf("%s-%d", stem, n)
		}
		names = append(names, name)
	}
	return names
}

// brokenLinks describes each relative link that leads to no file or no heading.
func brokenLinks(root fs.FS) (broken []string) {
	pages := must(manual.Read(root))
	headings := map[string][]string{}
	for _, page := range pages {
		headings[page.Path] = anchors(page)
	}
	for _, page := range pages {
		for _, link := range page.Links {
			target, file := must(url.Parse(link.Text)), page.Path
			if target.IsAbs() {
				continue
			}
			if target.Path != "" {
				file = path.Join(path.Dir(page.Path), target.Path)
			}
			if _, err := fs.Stat(root, file); err != nil || target.Fragment != "" && !slices.Contains(headings[file], target.Fragment) {
				broken = append(broken, link.Place()+": "+link.Text)
			}
		}
	}
	return broken
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, link := range brokenLinks(root) {
		t.Errorf("%s leads nowhere", link)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(fstest.MapFS{
		"README.md": {Data: []byte("[a](docs/a.md#the-go-api-1) [b](docs/b.md)\n[c](docs/a.md#api) [d](https://onnx.ai)\n\n| x |\n|---|\n| ![e](e.png) |")},
		"docs/a.md": {Data: []byte("# The `Go` API?\n## The Go API\n[a](../README.md) [b](#the-go-api) [c](#go)")},
	})
	want := []string{"README.md:1: docs/b.md", "README.md:2: docs/a.md#api", "README.md:6: e.png", "docs/a.md:3: #go"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

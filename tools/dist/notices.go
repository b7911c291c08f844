package main

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

const preface = `The kiln command contains the software below, under the terms that follow each name.

Its demo model was trained on, and digit.json is one picture from, "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, https://doi.org/10.24432/C50P49),
which is under CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/).
`

var (
	noticePath  = regexp.MustCompile(`(?i)(^|/)(licen[cs]e|copying|notice|patents)(\.txt|\.md|-\w+)?$|(^|/)third_party_licenses/`)
	licencePath = regexp.MustCompile(`(?i)^(licen[cs]e|copying)`)
)

// notices returns the terms of Go itself and of every module that the target's command links.
func (t target) notices() ([]byte, error) {
	goRoot, err := t.goTool("env", "GOROOT")
	if err != nil {
		return nil, err
	}
	goLicence, err := fs.ReadFile(os.DirFS(goRoot), "LICENSE")
	if err != nil {
		return nil, fmt.Errorf("in %s: %w", goRoot, err)
	}
	text := appendNotice([]byte(preface), "The Go runtime and standard library", goLicence)

	ggmlLicence, err := os.ReadFile("ops/gguf/codebooks.LICENSE")
	if err != nil {
		return nil, err
	}
	text = appendNotice(text, "The codebooks of the GGUF formats, from ggml", ggmlLicence)

	linked, err := t.goTool("list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}} {{.Dir}}{{end}}{{end}}", command)
	if err != nil {
		return nil, err
	}
	folders := map[string]string{}
	for line := range strings.SplitSeq(linked, "\n") {
		module, folder, _ := strings.Cut(line, " ")
		folders[module] = folder
	}
	for _, module := range slices.Sorted(maps.Keys(folders)) {
		if text, err = appendNotices(text, module, os.DirFS(folders[module])); err != nil {
			return nil, fmt.Errorf("%s: %w", module, err)
		}
	}
	return text, nil
}

// appendNotices adds a module's licence, and those of the code that it has taken in.
func appendNotices(text []byte, module string, files fs.FS) ([]byte, error) {
	licensed := false
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !noticePath.MatchString(name) {
			return err
		}
		licensed = licensed || licencePath.MatchString(name)
		notice, err := fs.ReadFile(files, name)
		text = appendNotice(text, path.Join(module, name), notice)
		return err
	})
	if err == nil && !licensed {
		err = fmt.Errorf("no licence: %w", fs.ErrNotExist)
	}
	return text, err
}

func appendNotice(text []byte, title string, notice []byte) []byte {
	return fmt.Appendf(text, "\n==== %s ====\n\n%s", title, notice)
}

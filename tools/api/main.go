// Command api holds the Go names that the manual shows to the baseline in api/, or with -write rewrites the baseline.
// It runs at the repository's root.
//
// The baseline is Go declarations and not apidiff's own export data, so that a review shows what
// changed, and a new Go release can still read it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"go/types"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
)

const (
	folder    = "api"
	extension = ".go.txt"
)

func main() {
	log.SetFlags(0)
	write := flag.Bool("write", false, "rewrite the baseline")
	flag.Parse()
	if err := run(*write); err != nil {
		log.Fatal("api: ", err)
	}
}

func run(write bool) error {
	public, all, err := load()
	if err != nil {
		return err
	}
	pages, err := readManual()
	if err != nil {
		return err
	}
	current, promise := map[string]string{}, promised(public, pages)
	for _, pkg := range public {
		switch text, err := declarations(pkg, promise); {
		case err != nil:
			return fmt.Errorf("%s: %w", pkg.Path(), err)
		case text == "":
		case current[pkg.Name()] != "":
			return fmt.Errorf("two promised packages are named %s", pkg.Name())
		default:
			current[pkg.Name()] = text
		}
	}
	baseline, err := readBaseline()
	if err != nil {
		return err
	}
	changes := compare(baseline, current, all)
	fmt.Print(strings.Join(changes, ""))
	switch {
	case write:
		return rewrite(baseline, current)
	case len(changes) > 0:
		return errors.New("the API differs from its baseline: undo what is incompatible, and record the rest with make api-baseline")
	default:
		return nil
	}
}

// readBaseline returns the declarations of each package, by its name.
func readBaseline() (map[string]string, error) {
	baseline := map[string]string{}
	files := os.DirFS(folder)
	names, err := fs.Glob(files, "*"+extension)
	for _, name := range names {
		text, readErr := fs.ReadFile(files, name)
		baseline[strings.TrimSuffix(name, extension)], err = strings.ReplaceAll(string(text), "\r\n", "\n"), errors.Join(err, readErr)
	}
	return baseline, err
}

func rewrite(baseline, current map[string]string) error {
	err := os.MkdirAll(folder, 0o777)
	for name := range baseline {
		err = errors.Join(err, os.Remove(filepath.Join(folder, name+extension)))
	}
	for name, text := range current {
		err = errors.Join(err, os.WriteFile(filepath.Join(folder, name+extension), []byte(text), 0o666))
	}
	return err
}

// compare returns a line for each difference between two sets of declarations.
func compare(baseline, current map[string]string, imports types.Importer) (changes []string) {
	either := maps.Clone(baseline)
	maps.Copy(either, current)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		for _, change := range comparePackage(baseline[name], current[name], imports) {
			changes = append(changes, name+": "+change+"\n")
		}
	}
	return changes
}

func comparePackage(baseline, current string, imports types.Importer) (changes []string) {
	const compatible, incompatible = "compatible: ", "INCOMPATIBLE: "
	switch {
	case baseline == current:
		return nil
	case baseline == "":
		return []string{compatible + "package added"}
	case importComment(baseline) != importComment(current):
		return []string{incompatible + "package moved or removed"}
	}
	was, baselineErr := check(baseline, imports) // fails if it names a type that is gone from another package
	is, err := check(current, imports)
	if err := errors.Join(baselineErr, err); err != nil {
		return []string{incompatible + err.Error()}
	}
	for _, change := range apidiff.Changes(was, is).Changes {
		if change.Compatible {
			changes = append(changes, compatible+change.Message)
		} else {
			changes = append(changes, incompatible+change.Message)
		}
	}
	if changes == nil {
		return []string{"changed in a way that apidiff does not judge, such as a parameter's name or a function's constraint"}
	}
	return changes
}

// importComment returns the path that declarations give after their package's name.
func importComment(text string) string {
	_, rest, _ := strings.Cut(text, `// import "`)
	path, _, _ := strings.Cut(rest, `"`)
	return path
}

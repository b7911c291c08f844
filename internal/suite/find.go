// Package suite runs ONNX test folders: a model.onnx beside test_data_set_* folders, each with
// input_N.pb and output_N.pb files.
package suite

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Case is the path of a test folder.
type Case string

// Name returns the name of the folder.
func (c Case) Name() string {
	path, _ := filepath.Abs(string(c)) // so that "." has a name
	return filepath.Base(cmp.Or(path, string(c)))
}

// Model returns the path of the case's model.
func (c Case) Model() string { return filepath.Join(string(c), "model.onnx") }

// DataSets returns the paths of the case's data sets, in the order of their numbers.
// Having none is an error.
func (c Case) DataSets() ([]string, error) {
	paths, err := numbered(string(c), "test_data_set_", "")
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s has no test_data_set_0", c)
	}
	return paths, err
}

// Find returns the test folders in and below dir, following symbolic links. A folder with only
// half of a case counts, as does one that cannot be read, so that running it reports the fault.
func Find(dir string) ([]Case, error) {
	if _, err := os.ReadDir(dir); err != nil {
		return nil, err
	}
	cases := find(dir, map[string]bool{})
	if len(cases) == 0 {
		return nil, fmt.Errorf("%s holds no test folder (a model.onnx beside test_data_set_0)", dir)
	}
	return cases, nil
}

func find(dir string, seen map[string]bool) []Case {
	target, err := filepath.EvalSymlinks(dir)
	if info, statErr := os.Stat(dir); err != nil || statErr != nil || !info.IsDir() || seen[target] {
		return nil
	}
	seen[target] = true
	var cases []Case
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !IsDataSet(entry) {
			cases = append(cases, find(filepath.Join(dir, entry.Name()), seen)...)
		}
	}
	if err != nil || slices.ContainsFunc(entries, isPartOfCase) {
		return append([]Case{Case(dir)}, cases...)
	}
	return cases
}

func isPartOfCase(entry os.DirEntry) bool {
	return entry.Name() == "model.onnx" || IsDataSet(entry)
}

// IsDataSet reports whether an entry of a test folder is one of its data sets.
func IsDataSet(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), "test_data_set_") }

// numbered returns the paths in dir whose names have a prefix and a suffix, ordered by the number
// between the two.
func numbered(dir, prefix, suffix string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var paths []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) && strings.HasSuffix(entry.Name(), suffix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	slices.SortStableFunc(paths, func(a, b string) int { return numberOf(a) - numberOf(b) })
	return paths, err
}

// numberOf returns N for a path that ends in _N or _N.pb, and otherwise -1.
func numberOf(path string) int {
	n, err := strconv.Atoi(strings.TrimSuffix(path[strings.LastIndexByte(path, '_')+1:], ".pb"))
	if err != nil {
		return -1
	}
	return n
}

// Files returns the paths of the values in the case's data sets.
func (c Case) Files() (paths []string) {
	dataSets, _ := c.DataSets() // reading them reports that
	for _, dataSet := range dataSets {
		entries, _ := os.ReadDir(dataSet)
		for _, entry := range entries {
			paths = append(paths, filepath.Join(dataSet, entry.Name()))
		}
	}
	return paths
}

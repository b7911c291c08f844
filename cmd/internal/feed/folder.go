package feed

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kiln/kiln/tensor"
)

// Folder is an argument that names a folder, with the other arguments, which every file shares.
type Folder struct {
	Files   []string // in name order
	Skipped []string // subfolders, and files of other kinds; hidden ones are not listed

	reader Reader
	name   string
	shared []source
}

// HasFolder reports whether an argument of the form [NAME=]VALUE names a folder.
func (r Reader) HasFolder(args []string) bool { return slices.ContainsFunc(args, r.isFolder) }

func (r Reader) isFolder(arg string) bool {
	_, path, _ := r.split(arg)
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// OpenFolder lists the one folder among args, and loads the others.
func (r Reader) OpenFolder(args []string) (*Folder, error) {
	others := slices.DeleteFunc(slices.Clone(args), r.isFolder)
	if len(args)-len(others) != 1 {
		return nil, errors.New("only one input can be a folder: put each sample's inputs in one .npz or JSON file")
	}
	name, path, err := r.split(args[slices.IndexFunc(args, r.isFolder)])
	if err != nil {
		return nil, err
	}
	f := &Folder{reader: r, name: name}
	if f.shared, err = r.loadAll(others); err != nil {
		return nil, err
	}
	f.reader.firstHeadings = new([]string)
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		info, err := os.Stat(file) // a broken link is reported when it is read
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case err == nil && !info.Mode().IsRegular() || formatOf(file) == unknownFormat:
			f.Skipped = append(f.Skipped, file)
		default:
			f.Files = append(f.Files, file)
		}
	}
	if f.Files == nil {
		return nil, fmt.Errorf("%s has no picture, and no file whose name ends in %s", path, extensions)
	}
	return f, nil
}

// Read returns the inputs for one of the files.
func (f *Folder) Read(file string) (map[string]tensor.Value, error) {
	parts, err := f.reader.fileParts(file, f.name)
	if err != nil {
		return nil, blame(file, err)
	}
	return f.reader.decode(append(slices.Clone(f.shared), source{file, parts}))
}

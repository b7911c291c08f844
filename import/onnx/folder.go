package onnx

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// Folder is the files that a model may name as external data. A symbolic link may lead only into the
// model's folder, or into the folder that the model's own link leads to, as those of the Hugging Face cache do.
type Folder struct {
	Model  string // its path
	opened sync.Map
}

// Sources returns the paths of the model and of the files that have been opened, or looked at.
func (f *Folder) Sources() []string {
	sources := []string{f.Model}
	for name := range f.opened.Range {
		sources = append(sources, filepath.Join(filepath.Dir(f.Model), name.(string)))
	}
	return sources
}

// Open implements fs.FS.
func (f *Folder) Open(name string) (fs.File, error) {
	path, err := f.resolve(name)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

// Stat implements fs.StatFS.
func (f *Folder) Stat(name string) (fs.FileInfo, error) {
	path, err := f.resolve(name)
	if err != nil {
		return nil, err
	}
	return os.Stat(path)
}

func (f *Folder) resolve(name string) (string, error) {
	local, err := filepath.Localize(name)
	if err != nil {
		return "", err
	}
	path, errPath := realPath(filepath.Join(filepath.Dir(f.Model), local))
	dir, errDir := realPath(filepath.Dir(f.Model))
	model, errModel := realPath(f.Model)
	if err := errors.Join(errPath, errDir, errModel); err != nil {
		return "", err
	}
	for _, root := range []string{dir, filepath.Dir(model)} {
		if inside, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(inside) {
			f.opened.Store(name, nil)
			return path, nil
		}
	}
	return "", errors.New("it is a symbolic link that leads out of the model's folder")
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

package onnx

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Folder returns the files that the model at a path may name as external data. A symbolic link may
// lead only into the model's folder, or into the folder that the model's own link leads to, as
// those of the Hugging Face cache do.
func Folder(model string) fs.FS { return folder{model} }

type folder struct{ model string }

func (f folder) Open(name string) (fs.File, error) {
	path, err := f.resolve(name)
	if err != nil {
		return nil, err
	}
	return os.Open(path)
}

func (f folder) Stat(name string) (fs.FileInfo, error) {
	path, err := f.resolve(name)
	if err != nil {
		return nil, err
	}
	return os.Stat(path)
}

func (f folder) resolve(name string) (string, error) {
	local, err := filepath.Localize(name)
	if err != nil {
		return "", err
	}
	path, errPath := realPath(filepath.Join(filepath.Dir(f.model), local))
	dir, errDir := realPath(filepath.Dir(f.model))
	model, errModel := realPath(f.model)
	if err := errors.Join(errPath, errDir, errModel); err != nil {
		return "", err
	}
	for _, root := range []string{dir, filepath.Dir(model)} {
		if inside, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(inside) {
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

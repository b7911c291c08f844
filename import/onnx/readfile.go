package onnx

import (
	"fmt"
	"io"
	"math"
	"os"

	"github.com/kiln/kiln/graph"
)

// ReadFile reads the model at a path. Its external data comes from the same folder, whatever
// options.Files is.
func ReadFile(path string, options Options) (model *graph.Model, err error) {
	folder := &Folder{Model: path}
	options.Files = folder
	defer func() {
		if model != nil {
			model.Sources = folder.Sources()
		}
	}()
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		model, err := ReadAt(file, info.Size(), options)
		return model, inFile(path, err)
	}
	data, err := io.ReadAll(io.LimitReader(file, math.MaxInt32)) // a pipe may never end, and protobuf allows no more
	if err != nil {
		return nil, err
	}
	model, err = Read(data, options)
	return model, inFile(path, err)
}

func inFile(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, err)
}

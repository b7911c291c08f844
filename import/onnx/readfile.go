package onnx

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/onnxpb"
)

// ReadFile reads the model at a path. Its external data comes from the same folder, whatever
// options.Files is.
func ReadFile(path string, options Options) (*graph.Model, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if !options.Defer {
		defer file.Close()
		return readOpened(file, path, options)
	}
	d := &deferral{lifted: map[*onnxpb.Tensor]*io.SectionReader{}}
	options.deferral = d
	model, err := readOpened(file, path, options)
	if d.lifted = nil; err != nil {
		return nil, errors.Join(err, d.end(file))
	}
	model.Detach = func() error { return d.end(file) }
	return model, nil
}

func readOpened(file *os.File, path string, options Options) (model *graph.Model, err error) {
	folder := &Folder{Model: path}
	options.Files = folder
	defer func() {
		if model != nil {
			model.Sources = folder.Sources()
		}
	}()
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

package npy

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/tensor"
)

// ReadArchive decodes the arrays of a .npz file of the given size, compressed or not, by name.
func ReadArchive(r io.ReaderAt, size int64) (map[string]*tensor.Tensor, error) {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, fmt.Errorf("not a valid .npz file: %w", err)
	}
	arrays := map[string]*tensor.Tensor{}
	for _, file := range archive.File {
		name := strings.TrimSuffix(file.Name, ".npy")
		if arrays[name] != nil {
			return nil, fmt.Errorf("two arrays are named %q", name)
		}
		if arrays[name], err = readMember(file); err != nil {
			return nil, fmt.Errorf("array %q: %w", name, err)
		}
	}
	return arrays, nil
}

func readMember(file *zip.File) (*tensor.Tensor, error) {
	member, err := file.Open()
	if err != nil {
		return nil, err
	}
	defer member.Close()
	t, err := Read(member)
	if err != nil {
		return nil, err
	}
	rest, err := io.ReadAll(io.LimitReader(member, 1)) // the checksum is verified at the end
	if len(rest) > 0 {
		return nil, errors.New("more data follows the array")
	}
	return t, err
}

// WriteArchive encodes tensors as an uncompressed .npz file, each as [Write] does.
func WriteArchive(w io.Writer, arrays map[string]*tensor.Tensor) error {
	archive := zip.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(arrays)) {
		member, err := archive.CreateHeader(&zip.FileHeader{Name: name + ".npy", Method: zip.Store})
		if err == nil {
			err = Write(member, arrays[name])
		}
		if err != nil {
			return fmt.Errorf("array %q: %w", name, err)
		}
	}
	return archive.Close()
}

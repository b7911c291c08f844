package onnx

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// external returns the function that reads the size bytes of a tensor that lie in another file. They are
// copied, not mapped, so that changing the file later cannot change a loaded model.
func (o Options) external(entries map[string]string, size int) (read func([]byte) error, err error) {
	named := func(err error) error {
		if err != nil {
			return fmt.Errorf("external data %q: %w", entries["location"], err)
		}
		return nil
	}
	offset, err := o.findExternal(entries, size)
	return func(data []byte) error { return named(o.readRange(externalName(entries), offset, data)) }, named(err)
}

func externalName(entries map[string]string) string {
	return path.Clean(strings.ReplaceAll(entries["location"], `\`, "/"))
}

func (o Options) findExternal(entries map[string]string, size int) (offset int64, err error) {
	name := externalName(entries)
	if hasDrive := len(name) > 1 && name[1] == ':'; hasDrive || !fs.ValidPath(name) {
		return 0, errors.New("the location must be inside the model's folder")
	}
	if o.Files == nil {
		return 0, errors.New("there is no folder to find it in: load the model from a path or a file system")
	}
	offset, err = strconv.ParseInt(cmp.Or(entries["offset"], "0"), 10, 64)
	if err != nil || offset < 0 {
		return 0, fmt.Errorf("offset %q is not a position in a file", entries["offset"])
	}
	if length, err := strconv.Atoi(cmp.Or(entries["length"], "0")); err != nil || length != 0 && length != size {
		return 0, fmt.Errorf("its length is %s, but the tensor's shape needs %d bytes", entries["length"], size)
	}
	info, err := fs.Stat(o.Files, name) // before Open, which would wait on a pipe
	if err != nil {
		return 0, err
	}
	if !info.Mode().IsRegular() {
		return 0, errors.New("it is not a regular file")
	}
	if o.isLFSPointer(name, info) {
		return 0, errLFSPointer
	}
	if int64(size) > info.Size()-offset {
		return 0, fmt.Errorf("the file is truncated: it has %d bytes, and the tensor needs %d at offset %d",
			info.Size(), size, offset)
	}
	return offset, nil
}

func (o Options) isLFSPointer(name string, info fs.FileInfo) bool {
	const maxPointerSize = 1024
	if info.Size() > maxPointerSize {
		return false
	}
	data, err := fs.ReadFile(o.Files, name)
	return err == nil && bytes.HasPrefix(data, []byte(lfsPointer))
}

func (o Options) readRange(name string, offset int64, data []byte) error {
	file, err := o.Files.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	switch file := file.(type) {
	case io.ReaderAt:
		return readPieces(file, data, offset, o.Threads)
	case io.Seeker:
		_, err = file.Seek(offset, io.SeekStart)
	default: // as in a zip archive
		_, err = io.CopyN(io.Discard, file, offset)
	}
	if err == nil {
		_, err = io.ReadFull(file, data)
	}
	return err
}

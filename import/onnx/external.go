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

	"github.com/kiln/kiln/internal/host/hostmem"
)

// external reads the size bytes of a tensor that lie in another file. They are copied, not mapped,
// so that changing the file later cannot change a loaded model.
func (o Options) external(entries map[string]string, size int) ([]byte, error) {
	data, err := o.readExternal(entries, size)
	if err != nil {
		return nil, fmt.Errorf("external data %q: %w", entries["location"], err)
	}
	return data, nil
}

func externalName(entries map[string]string) string {
	return path.Clean(strings.ReplaceAll(entries["location"], `\`, "/"))
}

func (o Options) readExternal(entries map[string]string, size int) ([]byte, error) {
	name := externalName(entries)
	if hasDrive := len(name) > 1 && name[1] == ':'; hasDrive || !fs.ValidPath(name) {
		return nil, errors.New("the location must be inside the model's folder")
	}
	if o.Files == nil {
		return nil, errors.New("there is no folder to find it in: load the model from a path or a file system")
	}
	offset, err := strconv.ParseInt(cmp.Or(entries["offset"], "0"), 10, 64)
	if err != nil || offset < 0 {
		return nil, fmt.Errorf("offset %q is not a position in a file", entries["offset"])
	}
	if length, err := strconv.Atoi(cmp.Or(entries["length"], "0")); err != nil || length != 0 && length != size {
		return nil, fmt.Errorf("its length is %s, but the tensor's shape needs %d bytes", entries["length"], size)
	}
	info, err := fs.Stat(o.Files, name) // before Open, which would wait on a pipe
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	if o.isLFSPointer(name, info) {
		return nil, errLFSPointer
	}
	if int64(size) > info.Size()-offset {
		return nil, fmt.Errorf("the file is truncated: it has %d bytes, and the tensor needs %d at offset %d",
			info.Size(), size, offset)
	}
	return o.readRange(name, offset, size)
}

func (o Options) isLFSPointer(name string, info fs.FileInfo) bool {
	const maxPointerSize = 1024
	if info.Size() > maxPointerSize {
		return false
	}
	data, err := fs.ReadFile(o.Files, name)
	return err == nil && bytes.HasPrefix(data, []byte(lfsPointer))
}

func (o Options) readRange(name string, offset int64, size int) ([]byte, error) {
	file, err := o.Files.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if seeker, ok := file.(io.Seeker); ok {
		_, err = seeker.Seek(offset, io.SeekStart)
	} else { // as in a zip archive
		_, err = io.CopyN(io.Discard, file, offset)
	}
	if err != nil {
		return nil, err
	}
	data := hostmem.Dirty(size)
	_, err = io.ReadFull(file, data)
	return data, err
}

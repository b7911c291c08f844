package onnx

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/tensor"
)

// leastDeferred is the fewest bytes of a weight that is left in its file.
const leastDeferred = 64 << 10

// deferral leaves large weights in their files until they are needed.
type deferral struct {
	lifted  map[*onnxpb.Tensor]*io.SectionReader
	failure atomic.Pointer[error]
	ended   atomic.Bool
}

// end closes the model's file, and reports any weight that could not be read.
func (d *deferral) end(file io.Closer) error {
	d.ended.Store(true)
	if failure := d.failure.Load(); failure != nil {
		return errors.Join(*failure, file.Close())
	}
	return file.Close()
}

// weight returns a tensor that read fills. If that fails it has zeros, and end reports the error.
func (d *deferral) weight(dtype tensor.DType, shape []int, read func([]byte) error) (*tensor.Tensor, error) {
	return tensor.Deferred(dtype, shape, func(data []byte) {
		if d.ended.Load() {
			panic("onnx: a weight was read after its file was closed, and had not been settled")
		}
		if err := read(data); err != nil {
			clear(data)
			d.failure.Store(new(fmt.Errorf("the file may have changed during the load: %w", err)))
		}
	})
}

// readPieces fills data from an offset, on some threads.
func readPieces(source io.ReaderAt, data []byte, offset int64, threads int) error {
	const leastPiece = 1 << 20
	var reads errgroup.Group
	for piece, at := max(len(data)/max(threads, 1)+1, leastPiece), 0; at < len(data); at += piece {
		reads.Go(func() error {
			part := data[at:min(at+piece, len(data))]
			if n, err := source.ReadAt(part, offset+int64(at)); n < len(part) {
				return err
			}
			return nil
		})
	}
	return reads.Wait()
}

// defers reports whether a tensor of so many bytes is left in its file. There it must be as it is in memory.
func (o Options) defers(file *onnxpb.Tensor, size int) bool {
	dtype, err := dtypeOf(file.GetDataType())
	return o.deferral != nil && size >= leastDeferred && err == nil && dtype.Bits() >= 8 && dtype != tensor.Bool && dtype != tensor.String
}

// rawSize is the bytes of a tensor's raw field, which may have been left in the file.
func (o Options) rawSize(file *onnxpb.Tensor) int {
	if o.deferral != nil && o.deferral.lifted[file] != nil {
		return int(o.deferral.lifted[file].Size())
	}
	return len(file.Raw)
}

package onnx

import (
	"errors"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kiln/kiln/internal/host/hostmem"
	"github.com/kiln/kiln/internal/onnxpb"
)

// weightPath is the field numbers that lead to a weight's bytes: graph, initializers, raw.
var weightPath = []protowire.Number{7, 5, 9}

// windowSize is how much of a file is read at a time. Weights at least as large are lifted.
const windowSize = 16 << 10

var errUnusual = errors.New("the file is not plain protobuf")

type extent struct{ offset, size int64 }

// lifter takes the large weights out of a model before it is decoded, so that each goes from the
// file straight to its own memory, and the file is never in memory as a whole.
type lifter struct {
	source       io.ReaderAt
	size         int64
	window       []byte
	windowAt     int64
	initializers int
	weights      map[int]extent // by the position of their initializer
}

func newLifter(source io.ReaderAt, size int64) *lifter {
	return &lifter{source: source, size: size, window: make([]byte, 0, windowSize), weights: map[int]extent{}}
}

// decodeLifted decodes a model, reading its weights on some threads.
func (o Options) decodeLifted(source io.ReaderAt, size int64) (*onnxpb.Model, error) {
	l := newLifter(source, size)
	rest, err := l.strip(extent{0, size}, 0)
	if err != nil {
		return nil, err
	}
	file, err := o.unmarshalModel(rest)
	if err != nil {
		return nil, err
	}
	var reads errgroup.Group
	reads.SetLimit(max(o.Threads, 1))
	for _, i := range slices.Sorted(maps.Keys(l.weights)) {
		const piece = 8 << 20
		if initializer, at := file.Graph.Initializers[i], l.weights[i]; o.defers(initializer, int(at.size)) && !initializer.GetExternal() {
			o.deferral.lifted[initializer] = io.NewSectionReader(source, at.offset, at.size)
			continue
		}
		weight, offset := hostmem.Dirty(int(l.weights[i].size)), l.weights[i].offset
		file.Graph.Initializers[i].Raw = weight
		for part := range slices.Chunk(weight, piece) {
			at := offset
			reads.Go(func() error { return l.read(part, at) })
			offset += piece
		}
	}
	return file, reads.Wait()
}

func (l *lifter) read(data []byte, at int64) error {
	if n, err := l.source.ReadAt(data, at); n < len(data) {
		return err
	}
	return nil
}

// peek returns up to windowSize bytes, which are valid until the next call.
func (l *lifter) peek(at, size int64) ([]byte, error) {
	if at < l.windowAt || at+size > l.windowAt+int64(len(l.window)) {
		l.window, l.windowAt = l.window[:min(windowSize, l.size-at)], at
		if err := l.read(l.window, at); err != nil {
			return nil, err
		}
	}
	return l.window[at-l.windowAt:][:size], nil
}

// field returns the number of the field at a place, and where its contents are if it has a length.
// Any other field has number 0, and contents that are empty and at its end.
func (l *lifter) field(at, end int64) (protowire.Number, extent, error) {
	const longestHeader = 20
	header, err := l.peek(at, min(longestHeader, end-at))
	if err != nil {
		return 0, extent{}, err
	}
	number, kind, tag := protowire.ConsumeTag(header)
	if tag < 0 || kind != protowire.BytesType {
		_, _, n := protowire.ConsumeField(header)
		if n < 0 {
			return 0, extent{}, errUnusual
		}
		return 0, extent{at + int64(n), 0}, nil
	}
	size, n := protowire.ConsumeVarint(header[tag:])
	start := at + int64(tag+n)
	if n < 0 || size > uint64(end-start) || size != uint64(int(size)) {
		return 0, extent{}, errUnusual
	}
	return number, extent{start, int64(size)}, nil
}

// strip returns the message at some depth of weightPath without its large weights.
func (l *lifter) strip(message extent, depth int) (rest []byte, err error) {
	for at, end := message.offset, message.offset+message.size; at < end; {
		number, contents, err := l.field(at, end)
		if err != nil {
			return nil, err
		}
		onPath, isWeight := number == weightPath[depth], depth == len(weightPath)-1
		if onPath && depth == 1 {
			l.initializers++
		}
		next := contents.offset + contents.size
		switch {
		case onPath && !isWeight:
			var inner []byte
			inner, err = l.strip(contents, depth+1)
			rest = protowire.AppendBytes(protowire.AppendTag(rest, number, protowire.BytesType), inner)
		case onPath && contents.size >= windowSize:
			l.weights[l.initializers-1] = contents
		case onPath:
			delete(l.weights, l.initializers-1) // of a repeated field, the last counts
			fallthrough
		default:
			rest, err = l.appendBytes(rest, at, next-at)
		}
		if err != nil {
			return nil, err
		}
		at = next
	}
	return rest, nil
}

func (l *lifter) appendBytes(to []byte, at, size int64) ([]byte, error) {
	if size <= windowSize {
		data, err := l.peek(at, size)
		return append(to, data...), err
	}
	grown := slices.Grow(to, int(size))[:len(to)+int(size)]
	return grown, l.read(grown[len(to):], at)
}

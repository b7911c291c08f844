package onnx

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/internal/onnx/onnxpb"
)

const (
	maxMessageBytes   = math.MaxInt32 // protobuf's limit
	minExternalBytes  = 1024          // smaller tensors stay inside, where shape inference can read them
	externalAlignment = 4096          // so that a runtime can map them
)

// WriteOptions are the settings of [WriteFile].
type WriteOptions struct {
	Notes    *Notes // from Read; may be nil
	External bool   // use external data even if the model would fit in one file
}

// Saved describes a model that was written.
type Saved struct {
	Paths []string
	Nodes int // with those of subgraphs, and any that copy a value to an output
}

// WriteFile saves a sorted model whose nodes are at its opsets. If it is too large for one file, its
// weights go to the same path with ".data" added. A failure leaves existing files as they were.
func WriteFile(path string, model *graph.Model, opts WriteOptions) (*Saved, error) {
	file, w, err := encodeModel(model, opts.Notes)
	if err != nil {
		return nil, err
	}
	var weights *draft
	paths := []string{path}
	if opts.External || proto.Size(file) > maxMessageBytes {
		paths = append(paths, path+".data")
		if weights, err = newDraft(paths[1], moveOut(w.tensors, filepath.Base(paths[1]))); err != nil {
			return nil, err
		}
		defer weights.discard()
		if proto.Size(file) > maxMessageBytes {
			return nil, errors.New("the model is over 2 GiB even without its weights")
		}
	}
	data, err := proto.Marshal(file)
	if err != nil {
		return nil, err
	}
	main, err := newDraft(path, [][]byte{data})
	if err != nil {
		return nil, err
	}
	defer main.discard()
	if weights == nil {
		return &Saved{paths, w.count}, main.commit()
	}
	return &Saved{paths, w.count}, weights.commitWith(main)
}

// moveOut makes the large tensors refer to a file, and returns the pieces of that.
func moveOut(tensors []*onnxpb.Tensor, location string) (pieces [][]byte) {
	offset, zeros := 0, make([]byte, externalAlignment)
	for _, t := range tensors {
		if len(t.Raw) < minExternalBytes {
			continue
		}
		gap := -offset & (externalAlignment - 1)
		t.ExternalData = encodeEntries(map[string]string{
			"location": location, "offset": strconv.Itoa(offset + gap), "length": strconv.Itoa(len(t.Raw)),
		})
		pieces, offset = append(pieces, zeros[:gap], t.Raw), offset+gap+len(t.Raw)
		t.Raw, t.External = nil, new(true)
	}
	return pieces
}

// draft is a complete file beside the one that it is to replace.
type draft struct{ path, target string }

func newDraft(target string, pieces [][]byte) (*draft, error) {
	mode := fs.FileMode(0o666)
	if info, err := os.Stat(target); err == nil {
		if mode = info.Mode(); !mode.IsRegular() {
			return nil, fmt.Errorf("writing %s: it is not a regular file", target)
		}
	}
	d := &draft{fmt.Sprintf("%s.%08x.tmp", target, rand.Uint32()), target}
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, fmt.Errorf("writing %s: %w", target, errors.Unwrap(err))
	}
	for i := 0; err == nil && i < len(pieces); i++ {
		_, err = file.Write(pieces[i])
	}
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		d.discard()
		return nil, fmt.Errorf("writing %s: %w", target, err)
	}
	return d, nil
}

func (d *draft) commit() error { return os.Rename(d.path, d.target) }

// discard does nothing after commit.
func (d *draft) discard() { _ = os.Remove(d.path) }

// commitWith commits both drafts, or puts back the file that d replaced.
func (d *draft) commitWith(other *draft) error {
	old := &draft{d.path + ".old", d.target}
	undo := old.commit
	if err := os.Rename(d.target, old.path); errors.Is(err, fs.ErrNotExist) {
		undo = func() error { return os.Remove(d.target) }
	} else if err != nil {
		return err
	}
	err := d.commit()
	if err == nil {
		err = other.commit()
	}
	if err != nil {
		return errors.Join(err, undo())
	}
	old.discard()
	return nil
}

package onnx

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/outfile"
	"github.com/kiln/kiln/internal/onnxpb"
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
// weights go to the same path with ".data" added. It replaces none of the model's Sources, unless the
// path is the one that the model was read from.
func WriteFile(path string, model *graph.Model, opts WriteOptions) (*Saved, error) {
	file, w, err := encodeModel(model, opts.Notes)
	if err != nil {
		return nil, err
	}
	s := &saver{file: file, sources: model.Sources, inPlace: len(model.Sources) > 0 && sameEntry(path, model.Sources[0])}
	defer s.discard()
	saved := &Saved{[]string{path}, w.count}
	main, err := s.target(path)
	if err == nil && (opts.External || proto.Size(file) > maxMessageBytes) {
		saved.Paths = append(saved.Paths, path+".data")
		err = s.draftWithData(main, saved.Paths[1], w.tensors)
	} else if err == nil {
		err = s.draftModel(main)
	}
	for i := 0; err == nil && i < len(s.drafts); i++ {
		err = s.drafts[i].Commit()
	}
	if err != nil {
		return nil, err
	}
	if s.bridge != "" {
		err = os.Remove(s.bridge)
	}
	return saved, err
}

// sameEntry reports whether two paths are one name in one folder, which links to one file are not.
func sameEntry(a, b string) bool {
	folderA, errA := os.Stat(filepath.Dir(a))
	folderB, errB := os.Stat(filepath.Dir(b))
	return errA == nil && errB == nil && os.SameFile(folderA, folderB) && filepath.Base(a) == filepath.Base(b)
}

// saver has drafts in such an order that the model is whole after each is committed.
type saver struct {
	file    *onnxpb.Model
	sources []string
	inPlace bool
	drafts  []*outfile.Draft
	bridge  string // the path of a copy of the new weights, or ""
}

func (s *saver) target(path string) (*outfile.Target, error) {
	if s.inPlace && slices.ContainsFunc(s.sources, func(source string) bool { return sameEntry(path, source) }) {
		return outfile.InPlace(path), nil
	}
	return outfile.Resolve(path, s.sources)
}

func (s *saver) draft(target *outfile.Target, pieces ...[]byte) error {
	draft, err := target.Draft(func(w io.Writer) (err error) {
		for i := 0; err == nil && i < len(pieces); i++ {
			_, err = w.Write(pieces[i])
		}
		return err
	})
	if err == nil {
		s.drafts = append(s.drafts, draft)
	}
	return err
}

func (s *saver) draftModel(target *outfile.Target) error {
	if proto.Size(s.file) > maxMessageBytes {
		return errors.New("the model is over 2 GiB even without its weights")
	}
	data, err := proto.Marshal(s.file)
	if err != nil {
		return err
	}
	return s.draft(target, data)
}

func (s *saver) draftWithData(main *outfile.Target, path string, tensors []*onnxpb.Tensor) error {
	weights, err := s.target(path)
	if err != nil {
		return err
	}
	if main.Stream || weights.Stream {
		return errors.New("a model with external data cannot be written to a pipe or a device")
	}
	pieces, locate := moveOut(tensors)
	pair := func(path string, weights *outfile.Target) error {
		locate(filepath.Base(path))
		if err := s.draft(weights, pieces...); err != nil {
			return err
		}
		return s.draftModel(main)
	}
	// Two files cannot be replaced at once, and the old model would misread the new weights. So
	// the model first moves to a copy of them.
	if main.Exists() && weights.Exists() {
		s.bridge = fmt.Sprintf("%s.%08x", path, rand.Uint32())
		if err := pair(s.bridge, outfile.InPlace(s.bridge)); err != nil {
			return err
		}
	}
	return pair(path, weights)
}

func (s *saver) discard() {
	for _, d := range s.drafts {
		d.Discard()
	}
}

// moveOut takes the data from the large tensors. It returns the pieces of their file, and a function
// that makes them refer to that by a name.
func moveOut(tensors []*onnxpb.Tensor) (pieces [][]byte, locate func(name string)) {
	end, zeros, places := 0, make([]byte, externalAlignment), map[*onnxpb.Tensor]map[string]string{}
	for _, t := range tensors {
		if len(t.Raw) < minExternalBytes {
			continue
		}
		gap := -end & (externalAlignment - 1)
		places[t] = map[string]string{"offset": strconv.Itoa(end + gap), "length": strconv.Itoa(len(t.Raw))}
		pieces, end = append(pieces, zeros[:gap], t.Raw), end+gap+len(t.Raw)
		t.Raw, t.External = nil, new(true)
	}
	return pieces, func(name string) {
		for t, place := range places {
			place["location"] = name
			t.ExternalData = encodeEntries(place)
		}
	}
}

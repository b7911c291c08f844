// Package onnx reads ONNX files into Kiln's graph, and writes them. [Load] and [Save] are promised;
// the other names may change.
package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/internal/host/limit"
	"github.com/kiln/kiln/internal/onnxpb"
	"github.com/kiln/kiln/ops"
	_ "github.com/kiln/kiln/ops/all" // every operator
)

// Options says what a model may refer to beyond its own file.
type Options struct {
	Files   fs.FS         // the model's folder, for external data; nil if it has none
	Custom  []ops.Def     // the user's operators, which come before Kiln's
	Notes   *Notes        // if not nil, receives what only writing the model needs
	Threads int           // that read weights; at least one does
	Limits  *limit.Limits // nil for the defaults
	// Defer makes ReadFile leave large weights in their files, for a model that is only compiled. See [graph.Model.Detach].
	Defer bool

	deferral *deferral
}

// Read decodes a model, inlines its functions, resolves its operators and sorts its nodes. It infers
// no types. An operator that Kiln lacks is no error here: see [Unsupported]. The result shares no
// memory with data.
func Read(data []byte, opts Options) (*graph.Model, error) {
	return ReadAt(bytes.NewReader(data), int64(len(data)), opts)
}

// ReadAt is [Read] for a model of some size in a file.
func ReadAt(source io.ReaderAt, size int64, opts Options) (*graph.Model, error) {
	if err := opts.Limits.CheckMemory(float64(size)); err != nil {
		return nil, fmt.Errorf("the file is too large: %w", err)
	}
	file, err := opts.decode(source, size)
	if err != nil {
		return nil, err
	}
	if opts.Notes != nil {
		opts.Notes.collect(file)
	}
	model := &graph.Model{
		IRVersion:       int(file.GetIrVersion()),
		Opsets:          opsetsOf(file.Opsets),
		Producer:        file.GetProducerName(),
		ProducerVersion: file.GetProducerVersion(),
		Domain:          file.GetDomain(),
		Version:         file.GetVersion(),
		Doc:             file.GetDoc(),
		Properties:      entriesOf(file.Properties),
	}
	if len(model.Opsets) == 0 {
		if model.IRVersion >= 3 {
			return nil, errors.New("the model names no opset: the file may be truncated")
		}
		model.Opsets[""] = 1 // opsets came with IR version 3
	}
	r := &reader{Options: opts, model: model, names: map[string]int{}}
	r.reserveNames(file.Graph)
	if err := r.indexFunctions(file.Functions); err != nil {
		return nil, err
	}
	if err := r.checkLimits(file.Graph); err != nil {
		return nil, err
	}
	if model.Graph, err = r.graph(file.Graph, nil); err != nil {
		return nil, err
	}
	if err := model.Graph.Sort(); err != nil {
		return nil, err
	}
	return model, nil
}

// Unsupported lists the operators of g and its subgraphs that Kiln lacks, each once, in the form
// "Name (opset 17)".
func Unsupported(g *graph.Graph) []string {
	missing := map[string]bool{}
	for n := range g.AllNodes() {
		if n.Op == nil {
			missing[fmt.Sprintf("%s (opset %d)", n.Kind(), n.Opset)] = true
		}
	}
	return slices.Sorted(maps.Keys(missing))
}

func (o Options) decode(source io.ReaderAt, size int64) (*onnxpb.Model, error) {
	if file, err := o.decodeLifted(source, size); err == nil && file.Graph != nil {
		return file, nil
	}
	start := make([]byte, min(size, 256))
	if _, err := io.ReadFull(io.NewSectionReader(source, 0, size), start); err != nil {
		return nil, err
	}
	if err := otherFormat(start); err != nil { // before reading what may be a huge checkpoint
		return nil, err
	}
	// The protobuf library has the last word on a file that is broken or has long groups.
	if err := limit.CheckFree(2 * float64(size)); err != nil {
		return nil, fmt.Errorf("the file is truncated or corrupt, and too large to examine: %w", err)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(io.NewSectionReader(source, 0, size), data); err != nil {
		return nil, err
	}
	file, err := o.unmarshalModel(data)
	if err != nil && strings.Contains(err.Error(), "recursion depth") { // the library has no type for it
		return nil, o.Limits.CheckNesting(protowire.DefaultRecursionLimit)
	}
	if err != nil || file.Graph == nil {
		return nil, diagnose(data)
	}
	return file, nil
}

func (o Options) unmarshalModel(data []byte) (*onnxpb.Model, error) {
	file := &onnxpb.Model{}
	return file, proto.UnmarshalOptions{DiscardUnknown: o.Notes == nil}.Unmarshal(data, file)
}

func unmarshal(data []byte, message proto.Message) error {
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, message)
}

const lfsPointer = "version https://git-lfs"

var errLFSPointer = errors.New("the file is a Git LFS pointer, not the data: fetch it with git lfs pull")

// otherFormat recognises, by their first bytes, the files that people mistake for models.
func otherFormat(start []byte) error {
	text := strings.TrimSpace(strings.TrimPrefix(string(start), "\ufeff"))
	starts := func(prefix string) bool { return bytes.HasPrefix(start, []byte(prefix)) }
	switch {
	case len(start) == 0:
		return errors.New("the file is empty")
	case starts(lfsPointer):
		return errLFSPointer
	case len(start) > 8 && bytes.HasPrefix(start[4:], []byte("\x00\x00\x00\x00{\"")) || starts("GGUF"):
		return errors.New("the file holds weights as safetensors or GGUF, not an ONNX model: export the model to ONNX")
	case strings.HasPrefix(text, "<"):
		return errors.New("the file is an HTML or XML page, not an ONNX model")
	case starts("PK\x03\x04") || starts("\x80"):
		return errors.New("the file is a zip archive or a pickle, such as a PyTorch checkpoint: export the model to ONNX")
	case !starts("\x08") && utf8.ValidString(text) && !strings.ContainsFunc(strings.Join(strings.Fields(text), ""), unicode.IsControl):
		return fmt.Errorf("the file is text, not an ONNX model: it starts with %.40q", text)
	default:
		return nil
	}
}

// diagnose says why data of no other format is not a model.
func diagnose(data []byte) error {
	if data[0] == '\x08' && endsEarly(data) { // writers put the IR version first
		return fmt.Errorf("the file is truncated: it ends after %d bytes, in the middle of the model", len(data))
	}
	return errors.New("the file is not an ONNX model, or is corrupt")
}

func endsEarly(data []byte) bool {
	for len(data) > 0 {
		_, _, n := protowire.ConsumeField(data)
		if n < 0 {
			return errors.Is(protowire.ParseError(n), io.ErrUnexpectedEOF)
		}
		data = data[n:]
	}
	return false
}

func opsetsOf(imports []*onnxpb.Opset) map[string]int {
	opsets := map[string]int{}
	for _, opset := range imports {
		domain := graph.CanonicalDomain(opset.GetDomain())
		opsets[domain] = max(opsets[domain], int(opset.GetVersion()))
	}
	return opsets
}

func entriesOf(entries []*onnxpb.Entry) map[string]string {
	values := map[string]string{}
	for _, entry := range entries {
		values[entry.GetKey()] = entry.GetValue()
	}
	return values
}

// each converts every item of a list. The result is never nil.
func each[From, To any](list []From, convert func(From) (To, error)) ([]To, error) {
	converted := make([]To, len(list))
	for i, item := range list {
		var err error
		if converted[i], err = convert(item); err != nil {
			return nil, err
		}
	}
	return converted, nil
}

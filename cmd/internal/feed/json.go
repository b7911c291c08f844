package feed

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// document is what a first look shows of some JSON.
type document struct {
	text  contents
	lines bool // it is a series of values, which stand for a list of them
	// keys are those of the object that it is, or of the first in the list that it is, with the kind of each value.
	keys    []string
	kinds   map[string]jsontext.Kind
	records bool
	values  map[string]tensor.Value // of the keys that were read on the way
}

// survey reads only the start of a list. It must pass over the whole of an object, so meanwhile it
// reads the values whose keys find knows.
func survey(file contents, lines bool, find func(key string) *graph.Input) (*document, error) {
	doc := &document{text: file, lines: lines, values: map[string]tensor.Value{}}
	return doc, file.decode(func(d *jsontext.Decoder) (err error) {
		isList := d.PeekKind() == '[' && !lines
		if isList {
			if _, err := d.ReadToken(); err != nil {
				return err
			}
		}
		if d.PeekKind() != '{' {
			if _, err = d.ReadToken(); errors.Is(err, io.EOF) {
				err = errors.New("the file is empty")
			}
			return err
		}
		doc.kinds = map[string]jsontext.Kind{}
		err = members(d, func(key string) (err error) {
			doc.keys, doc.kinds[key] = append(doc.keys, key), d.PeekKind()
			if in := find(key); in != nil {
				doc.values[key], err = jsonValue(d, false, in.Declared)
				return err
			}
			return skip(d)
		})
		if err == nil && !isList && !lines {
			doc.lines, err = goesOn(d)
		}
		doc.records = isList || doc.lines
		return err
	})
}

// goesOn reports whether another value follows a whole one.
func goesOn(d *jsontext.Decoder) (bool, error) {
	_, err := d.ReadToken()
	if errors.Is(err, io.EOF) {
		return false, nil
	}
	return err == nil, err
}

func isJSON(text string) bool {
	return contents{data: []byte(text)}.decode(func(d *jsontext.Decoder) error {
		err := skip(d)
		if more, failure := goesOn(d); more || failure != nil {
			return errors.New("it goes on")
		}
		return err
	}) == nil
}

func (r Reader) jsonParts(file contents, lines bool, name string) ([]part, error) {
	doc, err := survey(file, lines, r.find)
	if err != nil { // a fault of a value is reported later, with its input
		doc, err = survey(file, lines, func(string) *graph.Input { return nil })
	}
	if err != nil {
		return nil, err
	}
	in := r.find(name)
	if len(r.Inputs) == 1 {
		in = &r.Inputs[0]
	}
	switch {
	case doc.records && (in == nil || in.Declared.Kind != graph.SequenceKind):
		return r.recordParts(doc, name), nil
	case r.Columns != nil:
		return nil, errColumns
	case doc.kinds == nil || doc.records || doc.lines, in != nil && in.Declared.Kind == graph.MapKind && doc.kinds[in.Value.Name] != '{':
		return []part{{name, doc.whole}}, nil
	default:
		return byName(doc.kinds, name, func(key string, _ jsontext.Kind) part { return doc.member(key) })
	}
}

func (doc *document) whole(declared graph.Type) (v tensor.Value, err error) {
	more := false
	err = doc.text.decode(func(d *jsontext.Decoder) error {
		if v, err = jsonValue(d, doc.lines, declared); err == nil && !doc.lines {
			more, err = goesOn(d)
		}
		return err
	})
	if doc.lines = doc.lines || more; more {
		return doc.whole(declared)
	}
	return v, err
}

func (doc *document) member(name string) part {
	return part{name, func(declared graph.Type) (v tensor.Value, _ error) {
		if v = doc.values[name]; v != nil {
			return v, nil
		}
		failure := doc.text.decode(func(d *jsontext.Decoder) error {
			return members(d, func(key string) (err error) {
				if key != name {
					return skip(d)
				}
				v, err = jsonValue(d, false, declared)
				return err
			})
		})
		return v, failure
	}}
}

func jsonValue(d *jsontext.Decoder, lines bool, declared graph.Type) (tensor.Value, error) {
	switch declared.Kind {
	case graph.OptionalKind:
		if d.PeekKind() == 'n' && !lines {
			return tensor.Optional{}, skip(d)
		}
		return jsonValue(d, lines, *declared.Elem)
	case graph.SequenceKind:
		if d.PeekKind() != '[' && !lines {
			return nil, errors.New("a sequence is written as a list")
		}
		sequence := tensor.Sequence{}
		_, err := items(d, lines, func(index int) error {
			item, err := jsonValue(d, false, *declared.Elem)
			if sequence = append(sequence, item); err != nil {
				return fmt.Errorf("item %d: %w", index, err)
			}
			return nil
		})
		return sequence, err
	case graph.MapKind:
		if d.PeekKind() != '{' || lines {
			return nil, errors.New("a map is written as one object")
		}
		return jsonMap(d, declared)
	default:
		n := newNest(elementType(declared))
		if err := n.read(d, lines, 0); err != nil {
			return nil, err
		}
		return n.values.tensor(n.shape...)
	}
}

func jsonMap(d *jsontext.Decoder, declared graph.Type) (_ tensor.Value, err error) {
	dtype, texts := elementType(*declared.Elem), map[string]string{}
	err = members(d, func(key string) error {
		text, err := jsonElement(d, dtype)
		texts[key] = strings.Clone(text)
		return err
	})
	keys, values := newElements(declared.DType), newElements(dtype)
	for _, key := range slices.Sorted(maps.Keys(texts)) {
		err = cmp.Or(err, keys.add(key), values.add(texts[key]))
	}
	if err != nil {
		return nil, err
	}
	k, errKeys := keys.tensor(len(texts))
	v, errValues := values.tensor(len(texts))
	return tensor.Map{Keys: k, Values: v}, cmp.Or(errKeys, errValues)
}

// nest reads lists within lists, whose first ones set the shape.
type nest struct {
	dtype  tensor.DType
	values elements
	shape  []int // -1 until the first list at a depth ends
	rank   int   // -1 until the first element
	count  int
}

func newNest(dtype tensor.DType) *nest {
	return &nest{dtype: dtype, values: newElements(dtype), rank: -1}
}

func (n *nest) read(d *jsontext.Decoder, lines bool, depth int) error {
	if d.PeekKind() != '[' && !lines {
		if n.rank < 0 {
			n.rank = len(n.shape)
		}
		if depth != n.rank {
			return errRagged(d)
		}
		text, err := jsonElement(d, n.dtype)
		if err == nil {
			err = n.values.add(text)
		}
		if n.count++; err != nil {
			return fmt.Errorf("element %d: %w", n.count-1, err)
		}
		return nil
	}
	if depth == len(n.shape) {
		if n.rank >= 0 {
			return errRagged(d)
		}
		n.shape = append(n.shape, -1)
	}
	length, err := items(d, lines, func(int) error { return n.read(d, false, depth+1) })
	if n.shape[depth] < 0 {
		n.shape[depth] = length
	}
	if err == nil && length != n.shape[depth] {
		return errRagged(d)
	}
	return err
}

func errRagged(d *jsontext.Decoder) error {
	return fmt.Errorf("the lists are ragged: the one near %q is unlike the first", d.StackPointer())
}

// jsonElement returns text that is valid until the next token.
func jsonElement(d *jsontext.Decoder, dtype tensor.DType) (string, error) {
	kind := d.PeekKind()
	if kind == '[' || kind == '{' {
		return "", errors.New("a list or an object stands where an element should")
	}
	if kind == '"' {
		token, err := d.ReadToken()
		return token.String(), err
	}
	raw, err := d.ReadValue()
	switch {
	case err != nil:
		return "", err
	case kind == 'n':
		return missing(dtype)
	case dtype == tensor.String:
		return "", fmt.Errorf("%s is not a string", raw)
	default:
		return unsafe.String(&raw[0], len(raw)), nil
	}
}

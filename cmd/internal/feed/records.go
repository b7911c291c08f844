package feed

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/tensor"
)

// recordParts reads a list of objects as a table, whose headings are their keys. A key that names an
// input may also have a list, which is one sample.
func (r Reader) recordParts(doc *document, name string) (parts []part) {
	for _, key := range doc.keys {
		in := r.inputOfColumn(key)
		if doc.kinds[key] == '[' {
			in = r.find(key)
		}
		if in != nil && r.Columns == nil && (name == "" || name == in.Value.Name) {
			parts = append(parts, part{in.Value.Name, func(declared graph.Type) (tensor.Value, error) { return doc.field(key, elementType(declared)) }})
		}
	}
	if parts != nil {
		return parts
	}
	return []part{{name, func(declared graph.Type) (tensor.Value, error) {
		var all []int
		for column, key := range doc.keys {
			if !indexHeading.MatchString(key) {
				all = append(all, column)
			}
		}
		columns, err := r.arrange(doc.keys, all)
		if err != nil {
			return nil, err
		}
		matrix, err := doc.matrix(columns, r.Columns == nil, elementType(declared))
		if err != nil {
			return nil, err
		}
		return asSamples(matrix, declared), nil
	}}}
}

// eachRecord visits the members of each record, and then calls end.
func (doc *document) eachRecord(visit func(d *jsontext.Decoder, key string) error, end func() error) (count int, err error) {
	err = doc.text.decode(func(d *jsontext.Decoder) error {
		count, err = items(d, doc.lines, func(index int) error {
			err := errors.New("it is not an object")
			if d.PeekKind() == '{' {
				err = members(d, func(key string) error { return visit(d, key) })
			}
			if err == nil {
				err = end()
			}
			if err != nil {
				return fmt.Errorf("record %d: %w", index+1, err)
			}
			return nil
		})
		if more, failure := goesOn(d); err == nil && (more || failure != nil) {
			return cmp.Or(failure, errors.New("more follows the list of records"))
		}
		return err
	})
	return count, err
}

// field stacks the values of one key.
func (doc *document) field(name string, dtype tensor.DType) (tensor.Value, error) {
	n, found := newNest(dtype), false
	count, err := doc.eachRecord(func(d *jsontext.Decoder, key string) error {
		if key != name {
			return skip(d)
		}
		found = true
		return n.read(d, false, 0)
	}, func() error {
		if !found {
			return fmt.Errorf("it lacks the key %q", name)
		}
		found = false
		return nil
	})
	if err != nil {
		return nil, err
	}
	return n.values.tensor(slices.Concat([]int{count}, n.shape)...)
}

// matrix reads some of the first record's keys from each, in whatever order they come. If strict, no
// record may have another key than the first has.
func (doc *document) matrix(columns []int, strict bool, dtype tensor.DType) (*tensor.Tensor, error) {
	values, cells := newElements(dtype), map[string]string{}
	wanted := map[string]bool{}
	for _, column := range columns {
		wanted[doc.keys[column]] = true
	}
	count, err := doc.eachRecord(func(d *jsontext.Decoder, key string) error {
		switch {
		case wanted[key]:
			text, err := jsonElement(d, dtype)
			if cells[key] = strings.Clone(text); err != nil {
				return fmt.Errorf("key %q: %w", key, err)
			}
			return nil
		case strict && doc.kinds[key] == 0:
			return fmt.Errorf("it has the key %q, and the first has not: choose some with --columns", key)
		default:
			return skip(d)
		}
	}, func() error {
		defer clear(cells)
		for _, column := range columns {
			text, found := cells[doc.keys[column]]
			if !found {
				return fmt.Errorf("it lacks the key %q", doc.keys[column])
			}
			if err := values.add(text); err != nil {
				return fmt.Errorf("key %q: %w", doc.keys[column], err)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values.tensor(count, len(columns))
}

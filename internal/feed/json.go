package feed

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/kiln/kiln/internal/graph"
	"github.com/kiln/kiln/tensor"
)

// Python writes these words bare, which JSON forbids. Strings are matched in order to skip them.
var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`)

func parseJSON(text []byte) (any, error) {
	text = stringOrNonFinite.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return strconv.AppendQuote(nil, string(match))
	})
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) {
			err = fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
		}
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // a float64 would round large integers
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		return decodeObject(decoder)
	}
	var parsed any
	err := decoder.Decode(&parsed)
	return parsed, err
}

// decodeObject refuses a repeated key, of which Decode would keep the last value.
func decodeObject(decoder *json.Decoder) (map[string]any, error) {
	object := map[string]any{}
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var key json.Token
		var value any
		if key, err = decoder.Token(); err == nil {
			err = decoder.Decode(&value)
		}
		name, _ := key.(string)
		if _, repeated := object[name]; repeated {
			return nil, fmt.Errorf("the key %q appears twice", name)
		}
		object[name] = value
	}
	return object, err
}

func (r Reader) jsonParts(text []byte, name string) ([]part, error) {
	parsed, err := parseJSON(text)
	if err != nil {
		return nil, err
	}
	if object, ok := parsed.(map[string]any); ok && !r.isMap(object, name) {
		return byName(object, name, jsonPart)
	}
	return []part{jsonPart(name, parsed)}, nil
}

// isMap reports whether an object is the value of a map input, and not values by input name.
func (r Reader) isMap(object map[string]any, name string) bool {
	in := r.find(name)
	if len(r.Inputs) == 1 {
		in = &r.Inputs[0]
	}
	if in == nil || in.Declared.Kind != graph.MapKind {
		return false
	}
	_, nested := object[in.Value.Name].(map[string]any)
	return !nested
}

func jsonPart(name string, parsed any) part {
	return part{name, func(declared graph.Type) (tensor.Value, error) { return jsonValue(parsed, declared) }}
}

func jsonValue(parsed any, declared graph.Type) (tensor.Value, error) {
	switch declared.Kind {
	case graph.OptionalKind:
		if parsed == nil {
			return tensor.Optional{}, nil
		}
		return jsonValue(parsed, *declared.Elem)
	case graph.SequenceKind:
		return jsonSequence(parsed, *declared.Elem)
	case graph.MapKind:
		return jsonMap(parsed, declared)
	default:
		return jsonTensor(parsed, elementType(declared))
	}
}

func jsonSequence(parsed any, elem graph.Type) (tensor.Value, error) {
	list, ok := parsed.([]any)
	if !ok {
		return nil, errors.New("a sequence is written as a list")
	}
	sequence := make(tensor.Sequence, len(list))
	for i, item := range list {
		var err error
		if sequence[i], err = jsonValue(item, elem); err != nil {
			return nil, fmt.Errorf("item %d: %w", i, err)
		}
	}
	return sequence, nil
}

func jsonMap(parsed any, declared graph.Type) (tensor.Value, error) {
	object, ok := parsed.(map[string]any)
	if !ok {
		return nil, errors.New("a map is written as an object")
	}
	names := slices.Sorted(maps.Keys(object))
	keys, err := parseElements(names, declared.DType, []int{len(names)}, func(int) string { return "key" })
	if err != nil {
		return nil, err
	}
	list := make([]any, len(names))
	for i, name := range names {
		list[i] = object[name]
	}
	values, err := jsonTensor(list, elementType(*declared.Elem))
	if err == nil && values.Rank() != 1 {
		err = errors.New("the values of a map must be scalars")
	}
	return tensor.Map{Keys: keys, Values: values}, err
}

func jsonTensor(parsed any, dtype tensor.DType) (*tensor.Tensor, error) {
	var shape []int
	for list, ok := parsed.([]any); ok; list, ok = list[0].([]any) {
		if shape = append(shape, len(list)); len(list) == 0 {
			break
		}
	}
	var texts []string
	var collect func(item any, dims []int) error
	collect = func(item any, dims []int) error {
		list, isList := item.([]any)
		if isList != (len(dims) > 0) || isList && len(list) != dims[0] {
			return fmt.Errorf("the lists are ragged: the first ones have shape %v", shape)
		}
		if !isList {
			text, err := jsonElement(item, dtype)
			texts = append(texts, text)
			return err
		}
		for _, inner := range list {
			if err := collect(inner, dims[1:]); err != nil {
				return err
			}
		}
		return nil
	}
	if err := collect(parsed, shape); err != nil {
		return nil, err
	}
	return parseElements(texts, dtype, shape, func(i int) string { return fmt.Sprintf("element %d", i) })
}

func jsonElement(item any, dtype tensor.DType) (string, error) {
	switch item := item.(type) {
	case string:
		return item, nil
	case json.Number, bool:
		if dtype == tensor.String {
			return "", fmt.Errorf("%v is not a string", item)
		}
		return fmt.Sprint(item), nil
	case nil:
		return "", errors.New("null cannot be an element of a tensor")
	default:
		return "", errors.New("an object cannot be an element of a tensor")
	}
}

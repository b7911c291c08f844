package text

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// promptChunk bounds the tokens of one run, and so its memory.
const promptChunk = 256

const branchInput, logitsOutput = "use_cache_branch", "logits"

// decoder is how a language model is fed.
type decoder struct {
	model   *kiln.Model
	fed     map[string]tensor.DType // the inputs that each run gets
	keep    kiln.Values             // the input that asks for the last scores alone, if there is one
	carried map[string]string
	empty   kiln.Values // the caches before the first run
}

func newDecoder(model *kiln.Model, s settings) (*decoder, error) {
	d := &decoder{
		model: model, fed: map[string]tensor.DType{}, keep: kiln.Values{}, carried: map[string]string{}, empty: kiln.Values{},
	}
	for _, in := range model.Inputs() {
		switch present := presentOf(model, in.Name); {
		case slices.Contains([]string{tokensInput, maskInput, typesInput, positionsInput, branchInput}, in.Name):
			d.fed[in.Name] = in.DType
		case strings.HasSuffix(in.Name, "logits_to_keep"):
			d.keep[in.Name] = ops.Make(in.DType, []int64{1}, slices.Repeat([]int{1}, len(in.Shape))...)
		case present != "":
			shape, err := emptyShape(in, s)
			if err != nil {
				return nil, err
			}
			if d.empty[in.Name], err = tensor.New(in.DType, shape...); err != nil {
				return nil, fmt.Errorf("input %q: %w", in.Name, err)
			}
			d.carried[in.Name] = present
		case !in.Optional:
			return nil, fmt.Errorf("it has the input %q, which a decoder-only language model has not", in.Name)
		}
	}
	if _, takesTokens := d.fed[tokensInput]; !takesTokens || outputNamed(model, logitsOutput) != logitsOutput {
		return nil, fmt.Errorf("it is no language model: it needs the input %q and the output \"logits\"", tokensInput)
	}
	return d, nil
}

// presentOf returns the output that extends a cache, or "".
func presentOf(model *kiln.Model, input string) string {
	names := []string{strings.Replace(input, "past_key_values", "present", 1), strings.Replace(input, "past", "present", 1)}
	if output := outputNamed(model, names...); output != input && slices.Contains(names, output) {
		return output
	}
	return ""
}

// emptyShape sizes the dimensions that a cache leaves open. Its axes are batch, heads, length and head size.
func emptyShape(in kiln.ValueInfo, s settings) ([]int, error) {
	shape := make([]int, len(in.Shape))
	for axis, d := range in.Shape {
		switch isLength := axis == len(shape)-2; {
		case d.Size >= 0:
			shape[axis] = d.Size
		case axis == 0:
			shape[axis] = 1
		case isLength:
		case len(shape) == 4 && s.heads > 0 && s.headSize > 0:
			shape[axis] = []int{1: s.heads, 3: s.headSize}[axis]
		default:
			return nil, fmt.Errorf("neither the input %q (%s) nor config.json gives the size of its axis %d", in.Name, in.Type, axis)
		}
	}
	return shape, nil
}

// reader is a decoder with the cache of the tokens that it has read.
type reader struct {
	*decoder
	state   *kiln.State
	read    []int
	in, out kiln.Values
	widened *tensor.Tensor // the last scores, if the model's are not float32
}

// scores returns those of the token after some. They are valid until the next call.
func (r *reader) scores(ctx context.Context, tokens []int) (scores []float32, err error) {
	if r.state == nil {
		if r.state, err = r.model.NewState(r.carried); err != nil {
			return nil, err
		}
		r.in, r.out = kiln.Values{}, kiln.Values{}
	}
	// The branch that takes a cache was traced on one token.
	_, branches := r.fed[branchInput]
	extends := len(r.read) < len(tokens) && slices.Equal(r.read, tokens[:len(r.read)])
	if !extends || len(r.carried) == 0 || branches && len(tokens) > len(r.read)+1 {
		r.state.Reset()
		r.read = r.read[:0]
	}
	for len(r.read) < len(tokens) {
		next := tokens[len(r.read):]
		if len(r.carried) > 0 && !branches {
			next = next[:min(len(next), promptChunk)]
		}
		if err := r.run(ctx, next); err != nil {
			return nil, err
		}
	}
	return r.lastScores()
}

func (r *reader) lastScores() ([]float32, error) {
	logits, ok := r.out[logitsOutput].(*tensor.Tensor)
	if !ok || !logits.DType().IsFloat() || logits.Len() == 0 || logits.Rank() < 2 {
		return nil, fmt.Errorf("the model gives %v as its logits", r.out[logitsOutput])
	}
	width := logits.Dim(logits.Rank() - 1)
	rows := logits.Len() / width
	last := ops.Must(ops.Must(logits.Reshape(rows, width)).Slice(0, rows-1, rows))
	if last.DType() == tensor.Float32 {
		return tensor.Data[float32](last)
	}
	if r.widened == nil || r.widened.Len() != width {
		r.widened = ops.Must(tensor.New(tensor.Float32, 1, width))
	}
	if err := r.widened.CopyFrom(last); err != nil {
		return nil, err
	}
	return tensor.Data[float32](r.widened)
}

func (r *reader) run(ctx context.Context, tokens []int) error {
	past := len(r.read)
	if last, _ := r.in[tokensInput].(*tensor.Tensor); last == nil || last.Len() != len(tokens) {
		clear(r.out) // its scores have another shape
	}
	clear(r.in)
	if maps.Copy(r.in, r.keep); past == 0 {
		maps.Copy(r.in, r.empty)
	}
	for name, dtype := range r.fed {
		values := make([]int64, len(tokens))
		switch name {
		case branchInput:
			r.in[name] = ops.Make(dtype, []bool{past > 0}, 1)
			continue
		case maskInput:
			values = slices.Repeat([]int64{1}, past+len(tokens))
		case tokensInput:
			for i, token := range tokens {
				values[i] = int64(token)
			}
		case positionsInput:
			for i := range values {
				values[i] = int64(past + i)
			}
		}
		r.in[name] = ops.Make(dtype, values, 1, len(values))
	}
	if err := r.state.RunInto(ctx, r.in, r.out); err != nil {
		return err
	}
	r.read = append(r.read, tokens...)
	maps.DeleteFunc(r.out, func(name string, _ tensor.Value) bool { return name != logitsOutput })
	return nil
}

func (r *reader) close() error {
	if r.state == nil {
		return nil
	}
	return r.state.Close()
}

package text

import (
	"iter"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/ops/attention"
	"github.com/kiln/kiln/tensor"
)

// digits has a token for each of 0 to 6, and 7 ends a text.
const digits = `{"model": {"vocab": {"0": 0, "1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6": 6, "</s>": 7}, "merges": []},
	"added_tokens": [{"content": "</s>", "special": true}], "decoder": {"type": "Fuse"}}`

func folderOf(t *testing.T, build func(b *ops.Builder, ids *graph.Value), files ...string) *hub.Folder {
	dir, model := t.TempDir(), graph.NewModel(21)
	b := ops.Edit(model)
	build(b, b.Input(tokensInput, tensor.Int64, -1, -1))
	ops.Must0(onnx.Save(filepath.Join(dir, "model.onnx"), model))
	for file := range slices.Chunk(append(files, "tokenizer.json", digits), 2) {
		ops.Must0(os.MkdirAll(filepath.Dir(filepath.Join(dir, file[0])), 0o777))
		ops.Must0(os.WriteFile(filepath.Join(dir, file[0]), []byte(file[1]), 0o666))
	}
	return ops.Must(hub.Open(t.Context(), dir))
}

// states gives the token n the vector (n, 1).
func states(b *ops.Builder, ids *graph.Value) *graph.Value {
	return b.Op("Gather", nil, b.Const(ops.Make(tensor.Float32, []int64{0, 1, 1, 1, 2, 1, 3, 1, 4, 1, 5, 1, 6, 1, 7, 1}, 8, 2)), ids)
}

func embedding(b *ops.Builder, ids *graph.Value) { b.Output("last_hidden_state", states(b, ids)) }

func TestPooling(t *testing.T) {
	const pooled = `[{"type": "x.Transformer"}, {"type": "x.Pooling", "path": "p"}]`
	for name, c := range map[string]struct {
		files []string
		want  []float32
	}{
		"none":   {nil, []float32{3 / float32(math.Sqrt(10)), 1 / float32(math.Sqrt(10))}},
		"first":  {[]string{"modules.json", pooled, "p/config.json", `{"pooling_mode_cls_token": true, "pooling_mode_max_tokens": true}`}, []float32{2, 1, 6, 1}},
		"last":   {[]string{"modules.json", pooled, "p/config.json", `{"pooling_mode": "lasttoken"}`}, []float32{1, 1}},
		"ramp":   {[]string{"modules.json", pooled, "p/config.json", `{"pooling_mode": ["weightedmean"]}`}, []float32{17.0 / 6, 1}},
		"length": {[]string{"modules.json", pooled, "p/config.json", `{"pooling_mode": "mean"}`, "sentence_bert_config.json", `{"max_seq_length": 2}`}, []float32{4, 1}},
	} {
		got := ops.Must(ops.Must(NewEmbedder(folderOf(t, embedding, c.files...))).Embed(t.Context(), "55555", "261", "4", "000"))[1]
		if !slices.EqualFunc(got.Vector, c.want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-6 }) || got.Truncated != (name == "length") {
			t.Errorf("%s: got %+v, want %v", name, got, c.want)
		}
	}
	dense := folderOf(t, embedding, "modules.json", `[{"type": "x.Dense"}]`, "1_Pooling/config.json", `{"pooling_mode": "mean"}`)
	if _, err := NewEmbedder(dense); err == nil || !strings.Contains(err.Error(), "x.Dense") {
		t.Errorf("got %v", err)
	}
}

func TestATextDoesNotDependOnItsNeighbours(t *testing.T) {
	e := ops.Must(NewEmbedder(folderOf(t, func(b *ops.Builder, ids *graph.Value) {
		x := states(b, ids)
		b.Output("last_hidden_state", b.Op("Add", nil, x, b.Op("ReduceMax", nil, x)))
	})))
	if alone, among := ops.Must(e.Embed(t.Context(), "12"))[0], ops.Must(e.Embed(t.Context(), "66", "12"))[1]; !slices.Equal(alone.Vector, among.Vector) {
		t.Errorf("got %v and %v", alone, among)
	}
}

// summing predicts the sum of all tokens so far, modulo 8, from a cache whose sizes only config.json gives.
func summing(b *ops.Builder, ids *graph.Value) {
	keys := b.Op("Concat", graph.Attrs{"axis": 2}, b.Input("past_key_values.0.key", tensor.Float32, -1, -1, -1, -1), b.Op("Unsqueeze", nil, states(b, ids), b.Ints(1)))
	b.Output("present.0.key", keys)
	sums := b.Op("Cast", graph.Attrs{"to": int(tensor.Int64)}, b.Op("ReduceSum", graph.Attrs{"keepdims": 0}, keys, b.Ints(2)))
	next := b.Op("Mod", nil, b.Op("Gather", graph.Attrs{"axis": 2}, sums, b.Const(tensor.Scalar[int64](0))), b.Ints(8))
	b.Output("logits", b.Op("OneHot", nil, next, b.Ints(8), b.Const(ops.Make(tensor.Float32, []int64{0, 1}, 2))))
}

func whole(pieces iter.Seq2[string, error]) (all string) {
	for piece, err := range pieces {
		if all += piece; err != nil {
			all += err.Error()
		}
	}
	return all
}

func summingChat(t *testing.T, files ...string) *Chat {
	files = append(files, "config.json", `{"num_attention_heads": 1, "hidden_size": 2, "eos_token_id": [0, 7], "max_position_embeddings": 600}`)
	return ops.Must(NewGenerator(folderOf(t, summing, files...))).NewChat()
}

func TestGenerating(t *testing.T) {
	c := summingChat(t)
	for _, step := range []struct {
		prompt, want string
		sampling     Sampling
	}{
		{"1", "124", Sampling{}},
		{"21", "36", Sampling{MaxTokens: 2}},
		{"1", "1", Sampling{Stop: []string{"24", "13"}}},
		{"1", "124", Sampling{Stop: []string{"45"}}},
		{strings.Repeat("1", 598) + "5", "3", Sampling{}},
		{strings.Repeat("1", 600), "the text has 600 tokens, and the model takes 600", Sampling{}},
		{"", "the prompt is empty", Sampling{}},
	} {
		if c.Sampling = step.sampling; whole(c.Complete(t.Context(), step.prompt)) != step.want {
			t.Errorf("%.9s with %+v: got %q, want %q", step.prompt, step.sampling, whole(c.Complete(t.Context(), step.prompt)), step.want)
		}
	}
	seeded := func(seed uint64) string {
		c.Sampling = Sampling{Temperature: 0.4, Seed: &seed, MaxTokens: 20}
		return whole(c.Complete(t.Context(), "1")) + whole(c.Complete(t.Context(), "1")) + whole(c.Complete(t.Context(), "1"))
	}
	if first, again, other := seeded(1), seeded(1), seeded(2); first != again || first == other {
		t.Errorf("seeds 1, 1 and 2 give %q, %q and %q", first, again, other)
	}
}

func TestAChatKeepsItsCache(t *testing.T) {
	c := summingChat(t, "tokenizer_config.json",
		`{"eos_token": {"content": "</s>"}, "chat_template": "{% for m in messages %}{{ m.content }}{{ eos_token if m.role == 'user' else '0' }}{% endfor %}"}`)
	first := whole(c.Reply(t.Context(), "2"))
	c.reader.empty = nil // so that starting again fails
	if second := whole(c.Reply(t.Context(), "4")); first != "124" || second != "364" || len(c.Messages) != 4 {
		t.Errorf("got %q and %q, with %v", first, second, c.Messages)
	}
}

func TestSamplingFollowsItsDistribution(t *testing.T) {
	const draws = 10000
	for _, c := range []struct {
		Sampling
		want [5]float64
	}{
		{Sampling{Temperature: 1}, [5]float64{1, 0, 2, 3, 4}},
		{Sampling{Temperature: 0.5}, [5]float64{1, 0, 4, 9, 16}},
		{Sampling{Temperature: 0.25}, [5]float64{1, 0, 16, 81, 256}},
		{Sampling{Temperature: 1, TopK: 1}, [5]float64{0, 0, 0, 0, 1}},
		{Sampling{Temperature: 1, TopP: 0.75}, [5]float64{0, 0, 2, 3, 4}},
		{Sampling{Temperature: 1, TopK: 3, TopP: 0.75}, [5]float64{0, 0, 0, 3, 4}},
		{Sampling{Temperature: 1, RepetitionPenalty: 2}, [5]float64{1, 0, 2, 3, 2}},
	} {
		s, counts, total := sampler{Sampling: c.Sampling, random: rand.New(rand.NewPCG(1, 2))}, [5]float64{}, 0.0
		for range draws {
			counts[ops.Must(s.choose([]float32{0, float32(math.Inf(-1)), math.Ln2, float32(math.Log(3)), 2 * math.Ln2}, []int{4, 4}))]++
		}
		for _, weight := range c.want {
			total += weight
		}
		for id, weight := range c.want {
			if weight == 0 && counts[id] != 0 || math.Abs(counts[id]/draws-weight/total) > 0.02 {
				t.Errorf("%+v: drew %v", c, counts)
			}
		}
	}
	if _, err := new(sampler).choose([]float32{0, float32(math.NaN()), 1}, nil); err == nil {
		t.Error("NaN is no error")
	}
}

func TestUnlikelyTokensKeepTheirShare(t *testing.T) {
	const draws, others = 4000, 200
	scores := slices.Repeat([]float32{-float32(math.Log(2 * others))}, others+1)
	scores[0] = 0
	s, best := sampler{Sampling: Sampling{Temperature: 1}, random: rand.New(rand.NewPCG(1, 2))}, 0.0
	for range draws {
		if ops.Must(s.choose(scores, nil)) == 0 {
			best++
		}
	}
	if math.Abs(best/draws-2.0/3) > 0.02 {
		t.Errorf("the best token has %v of the draws, want 2/3", best/draws)
	}
}

func TestASpecialTokenStops(t *testing.T) {
	c := ops.Must(NewGenerator(folderOf(t, summing, "config.json", `{"num_attention_heads": 1, "hidden_size": 2}`))).NewChat()
	if c.Sampling = (Sampling{MaxTokens: 3, Stop: []string{"</s>"}}); whole(c.Complete(t.Context(), "34")) != "" || c.Cut {
		t.Error("it goes on after </s>")
	}
}

func TestTemplatesAreRenderedAsInTransformers(t *testing.T) {
	for template, want := range map[string]string{
		"{% for m in messages %}{{ m.role }}\n{{ m.content }}{% endfor %}":     "user\nhi",
		"{% if true %}Effort: {{ 'max' }}{%- endif -%}{{ 1 }} 2":               "Effort: max1 2",
		"{{ 'a' }} {% if true %}\"b\\n{% endif %}{{ '%} }}' }}\r\n":            "a \"b\\n%} }}",
		"  {% if true %}\n  x\n  {# it's #}\n  {%+ endif +%}\ny\n\n":           "  x\n  \ny\n",
		"{% if tools is not none %}T{% endif %}{{ 'D' if documents is none }}": "D",
		"a {{ b": "unclosed",
	} {
		got, err := (&settings{template: template}).render([]Message{{"user", "hi"}})
		if got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q: got %q and %v, want %q", template, got, err, want)
		}
	}
}

// windowed predicts the sum of the last two tokens, from the mean that a sliding attention takes of them.
func windowed(b *ops.Builder, ids *graph.Value) {
	const size = 8
	floats := func(values []int64, shape ...int) *graph.Value {
		return b.Const(ops.Make(tensor.Float32, values, shape...))
	}
	asInt32 := func(v *graph.Value) *graph.Value { return b.Op("Cast", graph.Attrs{"to": int(tensor.Int32)}, v) }
	total := b.Op("ReduceSum", graph.Attrs{"keepdims": 0}, b.Input(maskInput, tensor.Int64, -1, -1))
	values := b.Op("Tile", nil, states(b, ids), b.Ints(1, 1, size/2))
	zeros := b.Op("Sub", nil, values, values)
	out := b.Node("com.microsoft.GroupQueryAttention", graph.Attrs{"num_heads": 1, "kv_num_heads": 1, "local_window_size": 2, "sliding_window_cache": 1}, 3,
		zeros, zeros, values, b.Input("past.key", tensor.Float32, -1, 1, -1, size), b.Input("past.value", tensor.Float32, -1, 1, -1, size),
		asInt32(b.Op("Sub", nil, total, b.Ints(1))), asInt32(total))
	b.Output("present.key", out[1])
	b.Output("present.value", out[2])
	head := make([]int64, size*8)
	for n := range int64(8) { // 2ns - n² is highest where n is the sum s
		head[n], head[8+n] = 4*n, -n*n
	}
	scores := b.Op("Add", nil, floats(make([]int64, 8), 8), b.Op("MatMul", nil, out[0], floats(head, size, 8)))
	b.Output("logits", b.Op("Cast", graph.Attrs{"to": int(tensor.Float16)}, scores))
}

func TestASlidingCacheAndOnlyTheLastScores(t *testing.T) {
	c := ops.Must(NewGenerator(folderOf(t, windowed))).NewChat()
	if c.MaxTokens = 1; whole(c.Complete(t.Context(), "6601")) != "1" || c.reader.out[logitsOutput].(*tensor.Tensor).Len() != 8 {
		t.Errorf("the prompt gets the scores %v", c.reader.out)
	}
	if c.MaxTokens = 4; whole(c.Complete(t.Context(), "6601")) != "1235" {
		t.Errorf("got %q", whole(c.Complete(t.Context(), "6601")))
	}
}

func TestQueriesAndKeysAreNormalisedHeadByHead(t *testing.T) {
	model := graph.NewModel(21)
	b := ops.Edit(model)
	floats := func(values []float64, shape ...int) *graph.Value {
		return b.Const(ops.Make(tensor.Float32, values, shape...))
	}
	in := make([]*graph.Value, attention.GQAKeyNorm+1)
	in[attention.GQAQuery] = floats([]float64{0, 0, 0, 0, 5, 5, -9, 9}, 1, 2, 4)
	in[attention.GQAKey], in[attention.GQAValue] = floats([]float64{3, 3, -7, 7}, 1, 2, 2), floats([]float64{1, 0, 0, 1}, 1, 2, 2)
	in[attention.GQALastKey], in[attention.GQATotal] = b.Const(ops.Make(tensor.Int32, []int64{1}, 1)), b.Const(tensor.Scalar[int32](2))
	in[attention.GQAQueryNorm], in[attention.GQAKeyNorm] = floats([]float64{math.Ln2, 1}, 2), floats([]float64{0.5, 0}, 2)
	b.Output("y", b.Op("com.microsoft.GroupQueryAttention", graph.Attrs{"num_heads": 2, "kv_num_heads": 1, "scale": 1.0}, in...))
	adapt(model)
	got := ops.Floats(ops.Must(ops.Must(kiln.Compile(model)).Run(t.Context(), nil))["y"].(*tensor.Tensor))[4:]
	if !slices.EqualFunc(got, []float64{2, 1, 1, 2}, func(a, thirds float64) bool { return math.Abs(a-thirds/3) < 1e-5 }) {
		t.Errorf("got %v", got)
	}
}

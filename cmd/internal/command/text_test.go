package command

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

// textFolder has a model that gives each of three words its own axis, and then applies a last step.
func textFolder(t *testing.T, output string, last func(*ops.Builder, *graph.Value) *graph.Value) string {
	folder, model := t.TempDir(), graph.NewModel(21)
	b := ops.Edit(model)
	table := b.Const(ops.Make(tensor.Float32, []int64{1, 0, 0, 0, 1, 0, 0, 0, 1}, 3, 3))
	b.Output(output, last(b, b.Op("Gather", nil, table, b.Input("input_ids", tensor.Int32, -1, -1))))
	ops.Must0(os.Mkdir(filepath.Join(folder, "onnx"), 0o777))
	ops.Must0(onnx.Save(filepath.Join(folder, "onnx", "model.onnx"), model))
	for name, contents := range map[string]string{
		"config.json":    "\ufeff" + `{"id2label": {"0": "unsure", "1": "glad", "2": "sad"}, "max_position_embeddings": 4}`,
		"tokenizer.json": `{"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": {"vocab": {"?": 0, "good": 1, "bad": 2}, "unk_token": "?"}}`,
	} {
		ops.Must0(os.WriteFile(filepath.Join(folder, name), []byte(contents), 0o666))
	}
	return folder
}

func asItIs(_ *ops.Builder, v *graph.Value) *graph.Value { return v }

func TestRunTakesText(t *testing.T) {
	folder := textFolder(t, "logits", func(b *ops.Builder, v *graph.Value) *graph.Value {
		return b.Op("ReduceSum", graph.Attrs{"keepdims": 0}, v, b.Ints(1))
	})
	for want, args := range map[string][]string{
		"2 1 glad":                    {"good good bad"},
		"3 2 sad":                     {"bad", "bad bad"},
		"1 0 unsure":                  {"text=a/b.npy"},
		"2 0 unsure":                  {"[so] 1=1"},
		"2 2 sad":                     {"E=mc2 bad bad"},
		"1 2 sad":                     {"[[2]]"},
		"cut to the model's 4 tokens": {"good good good good good"},
	} {
		stdout, _ := invoke(t, exitDone, append([]string{"run", folder, "--top", "1", "-i"}, args...)...)
		wantWords(t, stdout, want)
	}
	for want, args := range map[string][]string{
		"no such file": {"typo.npy"}, `no input "ids"`: {"ids=1"}, "not 3; quote": {"a", "b", "c"},
		"put text= before": {"and/or"}, "my files/typo.txt": {"my files/typo.txt"},
	} {
		_, stderr := invoke(t, exitFailed, append([]string{"run", folder, "-i"}, args...)...)
		wantWords(t, stderr, want)
	}
	for _, command := range []string{"inspect", "verify", "bench --runs 1 -i good", "optimize -o " + filepath.Join(t.TempDir(), "m.onnx")} {
		invoke(t, exitDone, append(strings.Fields(command), folder)...)
	}
}

func TestLinesOfStdinAreTexts(t *testing.T) {
	folder := textFolder(t, "last_hidden_state", asItIs)
	for _, c := range []struct{ args, stdin, want string }{
		{"embed", "\ufeffgood\r\nbad bad bad bad good", `{"embedding":[0,1,0],"tokens":1}` + "\n" + `{"embedding":[0,0,1],"tokens":4,"truncated":true}` + "\n"},
		{"tokenize", "\xff\xfeb\x00a\x00d\x00\r\x00\n\x00\r\x00\n\x00", `{"ids":[2],"tokens":["bad"]}` + "\n" + `{"ids":[],"tokens":[]}` + "\n"},
		{"tokenize", "good\ncaf\xe9\nbad", `{"ids":[1],"tokens":["good"]}` + "\nstdin, line 2: save the file as UTF-8: it has other bytes"},
	} {
		var out strings.Builder
		root := rootCommand()
		root.SetArgs([]string{c.args, folder})
		root.SetIn(strings.NewReader(c.stdin))
		root.SetOut(&out)
		if err := root.ExecuteContext(t.Context()); err != nil {
			out.WriteString(err.Error())
		}
		if out.String() != c.want {
			t.Errorf("%s of %q: got %q", c.args, c.stdin, out.String())
		}
	}
}

func TestGenerateStreams(t *testing.T) {
	stdout, stderr := invoke(t, exitDone, "generate", textFolder(t, "logits", asItIs), "good bad")
	if stdout != " bad bad\n" || !strings.Contains(stderr, "model's length") {
		t.Errorf("got %q and %q", stdout, stderr)
	}
}

func TestAShortFirstLineIsNotHeldBack(t *testing.T) {
	reader, writer := io.Pipe()
	defer writer.Close()
	root := rootCommand()
	root.SetContext(t.Context())
	lines, _ := readLines(root, reader, 0)
	if ops.Must(io.WriteString(writer, "a\n")); <-lines != "a" {
		t.Error("the line has changed")
	}
}

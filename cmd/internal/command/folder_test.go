package command

import (
	"context"
	"strings"
	"testing"
)

func wantLines(t *testing.T, got string, want ...string) {
	t.Helper()
	got = strings.ReplaceAll(got, `in\\`, "in/")
	if joined := strings.Join(want, "\n") + "\n"; got != joined {
		t.Errorf("got\n%swant\n%s", got, joined)
	}
}

func writeFolder(files map[string]string) {
	for name, text := range files {
		write("in/"+name, []byte(text))
	}
}

func TestFolderGoesOnPastBadFiles(t *testing.T) {
	inScratchFolder(t)
	writeFolder(map[string]string{
		"1.json": "[2,4]", "2.CSV": "6,8", "3.json": `["x"]`, "4.json": "[[2,2],[4,4]]", "a=5.json": "[0,1]", "notes.txt": "", ".hidden.json": "",
	})
	for _, size := range []string{"1", "16"} {
		stdout, stderr := invoke(t, exitFailed, "run", "div.onnx", "-i", "in", "-i", "b=[2,4]", "--batch", size)
		wantLines(t, stdout,
			`{"file":"in/1.json","outputs":{"y":[[1,1]]}}`,
			`{"file":"in/2.CSV","outputs":{"y":[[3,2]]}}`,
			`{"file":"in/3.json","error":"in/3.json: input \"a\" (float32[batch,2]): element 0: \"x\" is not a number"}`,
			`{"file":"in/4.json","outputs":{"y":[[1,0.5],[2,1]]}}`,
			`{"file":"in/a=5.json","outputs":{"y":[[0,0.25]]}}`)
		wantWords(t, stderr, "notes.txt (1 in all)", "3.json: input", "1 of 5 files failed")
	}
}

func TestFolderRanksEachFile(t *testing.T) {
	inScratchFolder(t)
	writeFolder(map[string]string{"1.json": `{"a":[1,2],"b":[1,1]}`, "2.json": `{"a":[8,2],"b":[2,1]}`})
	write("labels.txt", []byte("cat\ndog\n"))
	stdout, stderr := invoke(t, exitDone, "run", "div.onnx", "-i", "in", "--top", "1", "--labels", "labels.txt")
	wantLines(t, stdout+stderr,
		`{"file":"in/1.json","top":{"y":[[{"index":1,"label":"dog","score":2}]]}}`,
		`{"file":"in/2.json","top":{"y":[[{"index":0,"label":"cat","score":4}]]}}`)
}

func TestFolderKeepsFilesApart(t *testing.T) {
	inScratchFolder(t)
	writeModel("mix.onnx", `inputs {name: "a" `+pairs+`} outputs {name: "y"}
		nodes {name: "peak" op_type: "ReduceMax" inputs: "a" outputs: "m"} nodes {op_type: "Div" inputs: ["a", "m"] outputs: "y"}`)
	writeFolder(map[string]string{"1.json": "[1,2]", "2.json": "[8,2]"})
	stdout, stderr := invoke(t, exitDone, "run", "mix.onnx", "-i", "in")
	wantLines(t, stdout, `{"file":"in/1.json","outputs":{"y":[[0.5,1]]}}`, `{"file":"in/2.json","outputs":{"y":[[1,0.25]]}}`)
	wantWords(t, stderr, `one file at a time: node "peak"`)
}

func TestFailedBatchBlamesOneFile(t *testing.T) {
	inScratchFolder(t)
	writeModel("pick.onnx", `inputs {name: "i" type {tensor {data_type: 7 shape {dims {name: "batch"}}}}} outputs {name: "y"}
		initializers {name: "table" data_type: 1 dims: 2 floats: [5, 6]} nodes {op_type: "Gather" inputs: ["table", "i"] outputs: "y"}`)
	writeFolder(map[string]string{"1.json": "[1]", "2.json": "[9]", "3.json": "[0]"})
	stdout, stderr := invoke(t, exitFailed, "run", "pick.onnx", "-i", "in")
	wantWords(t, stdout, `1.json","outputs":{"y":[6]}}`, `2.json","error":`, `3.json","outputs":{"y":[5]}}`)
	if strings.Contains(stderr, "one file at a time") {
		t.Errorf("no batch was tried: %s", stderr)
	}
}

// interrupting cancels a run once it has written.
type interrupting struct {
	strings.Builder
	cancel func()
}

func (w *interrupting) Write(line []byte) (int, error) {
	w.cancel()
	return w.Builder.Write(line)
}

func TestInterruptedFolderKeepsItsLines(t *testing.T) {
	inScratchFolder(t)
	writeFolder(map[string]string{"1.json": "[1,2]", "2.json": "[3,4]"})
	ctx, cancel := context.WithCancel(t.Context())
	stdout, stderr := &interrupting{cancel: cancel}, &strings.Builder{}
	if status := execute(ctx, []string{"run", "div.onnx", "-i", "in", "b=[1,1]", "--batch", "1"}, stdout, stderr); status != exitFailed {
		t.Errorf("got status %d", status)
	}
	wantLines(t, stdout.String(), `{"file":"in/1.json","outputs":{"y":[[1,2]]}}`)
	wantWords(t, stderr.String(), "stopped after 1 of 2 files")
}

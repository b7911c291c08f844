package command

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/ops"
)

// startServing runs the command on a free port. The status arrives when it has ended.
func startServing(ctx context.Context, t testing.TB, args ...string) (address string, status <-chan int) {
	t.Helper()
	printed, stdout := io.Pipe()
	ended := make(chan int, 1)
	go func() {
		defer stdout.Close()
		ended <- execute(ctx, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...), stdout, t.Output())
	}()
	line, _ := bufio.NewReader(printed).ReadString('\n')
	match := regexp.MustCompile(`^listening on http://(127\.0\.0\.1:[1-9]\d*)\n$`).FindStringSubmatch(line)
	if match == nil {
		t.Fatalf("the command printed %q", line)
	}
	return match[1], ended
}

const quotientRequest = `{"inputs": [{"name": "a", "datatype": "FP32", "shape": [1, 2], "data": [1, 0]},
	{"name": "b", "datatype": "FP32", "shape": [1, 2], "data": [4, 0]}]}`

func wantQuotient(t *testing.T, response *http.Response) {
	t.Helper()
	defer response.Body.Close()
	wantWords(t, string(ops.Must(io.ReadAll(response.Body))), `"data":[0.25,"NaN"]`)
}

func TestServeNamesModels(t *testing.T) {
	inScratchFolder(t)
	writeModel("store/1/any.onnx", quotient)
	writeModel("store/..data/any.onnx", quotient)
	writeModel("a=b.v2.onnx", quotient)
	ctx, stop := context.WithCancel(t.Context())
	address, status := startServing(ctx, t, "div.onnx", "my model=div.onnx", "store/", "./a=b.v2.onnx", "--batch", "4", "--threads", "1")
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for _, name := range []string{"div", "my%20model", "store", "a=b.v2"} {
		wantQuotient(t, ops.Must(client.Post("http://"+address+"/v2/models/"+name+"/infer", "", strings.NewReader(quotientRequest))))
	}
	stop()
	if got := <-status; got != exitDone {
		t.Errorf("got status %d", got)
	}
}

func TestServeRefusesToStart(t *testing.T) {
	inScratchFolder(t)
	writeModel("other/div.onnx", quotient)
	taken := ops.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	for _, test := range []struct {
		status     int
		args, want string
	}{
		{exitUsage, "", "serve needs a model"},
		{exitUsage, "div.onnx other/div.onnx", `div.onnx and other/div.onnx are both named "div"`},
		{exitUsage, "=div.onnx", "give it as NAME=PATH"},
		{exitUsage, "div.onnx --listen 8000", "want a host and a port"},
		{exitUsage, "div.onnx --timeout 5", "want a time"},
		{exitUsage, "div.onnx --batch-delay 5ms", "--batch-delay needs --batch"},
		{exitFailed, "div.onnx --listen " + taken.Addr().String(), "--listen gives another address"},
		{exitFailed, "none.onnx", "none.onnx"},
		{exitFailed, "div.onnx odd.onnx", "odd.onnx: unsupported operators"},
		{exitFailed, "all=.", "want one .onnx file in the folder, found 3"},
	} {
		stdout, stderr := invoke(t, test.status, strings.Fields("serve --listen 127.0.0.1:0 "+test.args)...)
		if wantWords(t, stderr, test.want); stdout != "" {
			t.Errorf("%s: printed %q", test.args, stdout)
		}
	}
}

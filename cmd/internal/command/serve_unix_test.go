//go:build unix

package command

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/kiln/kiln/ops"
)

func TestServeDrainsOnSIGTERM(t *testing.T) {
	inScratchFolder(t)
	address, status := startServing(t.Context(), t, "div.onnx")
	conn := ops.Must(net.Dial("tcp", address))
	defer conn.Close()
	replies := bufio.NewReader(conn)
	fmt.Fprintf(conn, "POST /v2/models/div/infer HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(quotientRequest))
	if got := ops.Must(http.ReadResponse(replies, nil)); got.StatusCode != http.StatusContinue {
		t.Fatalf("got %s, want to be asked for the body", got.Status)
	}

	ops.Must0(syscall.Kill(os.Getpid(), syscall.SIGTERM))
	for other, err := net.Dial("tcp", address); err == nil; other, err = net.Dial("tcp", address) {
		other.Close()
		time.Sleep(time.Millisecond)
	}
	fmt.Fprint(conn, quotientRequest)
	wantQuotient(t, ops.Must(http.ReadResponse(replies, nil)))
	if got := <-status; got != exitDone {
		t.Errorf("got status %d", got)
	}
}

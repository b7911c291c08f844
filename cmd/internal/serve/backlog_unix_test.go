//go:build unix

package serve

import (
	"errors"
	"net"
	"testing"

	"github.com/kiln/kiln/ops"
)

func TestQueuedConnectionsAreAcceptedAfterTheEnd(t *testing.T) {
	l := &backlogListener{TCPListener: listen()}
	defer l.Close()
	const queued = 5
	for range queued {
		defer ops.Must(net.Dial("tcp", l.Addr().String())).Close()
	}
	l.end()
	for range queued {
		eventually(t, "the handshake", func() bool { return hasBacklog(l.TCPListener) })
		ops.Must(l.Accept()).Close()
	}
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("with none left, got error %v", err)
	}
}

package serve

import (
	"errors"
	"net"
	"os"
	"time"
)

// maxBacklog is the most connections that Linux queues by default. Without a bound, a flood of
// clients could put off the end for ever.
const maxBacklog = 4096

// backlogListener accepts the connections that the system has queued before it ends. A busy server
// has many, whose clients have sent their requests, and closing the socket would reset them.
type backlogListener struct {
	*net.TCPListener
	late int // calls of Accept since end
}

// end makes Accept return [net.ErrClosed] once no connection waits.
func (l *backlogListener) end() { _ = l.SetDeadline(time.Unix(1, 0)) }

func (l *backlogListener) Accept() (net.Conn, error) {
	if l.late == 0 {
		if conn, err := l.TCPListener.Accept(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
	}
	if l.late++; l.late > maxBacklog || !hasBacklog(l.TCPListener) {
		return nil, net.ErrClosed
	}
	_ = l.SetDeadline(time.Now().Add(time.Second)) // its client may have left since
	return l.TCPListener.Accept()                  // after a timeout, package http calls again
}

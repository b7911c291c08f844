//go:build unix

package serve

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

func hasBacklog(listener *net.TCPListener) (waiting bool) {
	socket, err := listener.SyscallConn()
	return err == nil && socket.Control(func(fd uintptr) {
		for {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if waiting = ready > 0; !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}) == nil && waiting
}

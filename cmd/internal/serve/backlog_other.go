//go:build !unix

package serve

import "net"

// hasBacklog cannot tell on this system.
func hasBacklog(*net.TCPListener) bool { return false }

package serve

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 15 * time.Minute // long, so that a proxy closes first, and never sends into a closing connection
)

// Serve answers requests until ctx ends, and then drains: it returns when every request that it
// took has its reply, or else a Timeout after it stopped listening. It closes the socket.
func (s *Server) Serve(ctx context.Context, socket *net.TCPListener) error {
	listener := &backlogListener{TCPListener: socket}
	var connections sync.WaitGroup
	server := &http.Server{
		Handler:           s.routes(),
		ErrorLog:          s.config.Log,
		ReadHeaderTimeout: min(headerTimeout, s.config.Timeout),
		ReadTimeout:       s.config.Timeout,
		WriteTimeout:      s.config.Timeout,
		IdleTimeout:       idleTimeout,
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				connections.Add(1)
			case http.StateClosed:
				connections.Done()
			}
		},
	}
	defer context.AfterFunc(ctx, func() {
		s.draining.Store(true)
		s.config.Log.Print("stopping, once the requests in progress are answered")
		time.Sleep(s.config.DrainDelay)
		listener.end()
	})()
	err := server.Serve(listener)
	if s.draining.Load() && errors.Is(err, net.ErrClosed) {
		err = nil
	}

	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.config.Timeout)
	defer cancel()

	// Shutdown waits for handlers, but drops a request that is sent and not yet read. So the open
	// connections first get time to be read, and each closes after its reply.
	closed := make(chan struct{})
	go func() {
		connections.Wait()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(s.config.LastCall):
	case <-drain.Done():
	}
	if server.Shutdown(drain) != nil {
		s.config.Log.Printf("closing the connections that are still open after %v (--timeout)", s.config.Timeout)
		err = errors.Join(err, server.Close())
	}
	return err
}

package device

import "github.com/kiln/kiln/tensor"

// RemoteSession is the Session of a device with memory of its own.
type RemoteSession interface {
	Session
	// Constant copies a weight to the device, where it stays until Close.
	Constant(t *tensor.Tensor) (Pointer, error)
	// Alloc returns memory that is its caller's to close, even after the session has closed.
	// It is safe for concurrent use.
	Alloc(bytes int) (tensor.DeviceMemory, error)
}

// RemoteStream is the Stream of a RemoteSession. Its work is asynchronous, and a fault in a kernel
// surfaces from Wait.
type RemoteStream interface {
	Stream
	// Enter prepares the calling goroutine to use the stream, until Leave. Binding, launching and
	// all the methods below happen in between.
	Enter() error
	// Leave undoes Enter.
	Leave()

	// Alloc returns device memory, aligned to Alignment.
	Alloc(bytes int) (Pointer, error)
	// Free returns memory from Alloc, once the queued work has finished with it.
	Free(p Pointer)

	// Upload queues a copy to the device. src may change once it returns, unless it is a
	// caller's tensor, which stays as it is for the whole run.
	Upload(dst Pointer, src []byte) error
	// Download queues a copy to the host, which is complete when Wait returns.
	Download(dst []byte, src Pointer) error
	// Copy queues a copy within the device.
	Copy(dst, src Pointer, bytes int) error
	// Wait blocks until the queue is empty. After an error the stream is still usable.
	Wait() error

	// Record captures what launch queues, without running it.
	Record(launch func() error) (Recording, error)
}

// Recording is a fixed list of launches on fixed addresses, which is cheaper to queue as a whole.
type Recording interface {
	// Replay queues the launches.
	Replay() error
	// Close frees the recording, once any replay has finished.
	Close()
}

// Describer is a RemoteStream that can tell whether launches of different bindings do the same.
type Describer interface {
	// StartDescribing makes launches append to text, and queue nothing. If they append the same, a
	// recording of one serves for the other.
	StartDescribing(text []byte)
	// StopDescribing returns the text.
	StopDescribing() []byte
}

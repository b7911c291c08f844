package driver

import (
	"cmp"
	"unsafe"
)

// Stream is a queue of work.
type Stream uintptr

// Graph is a recorded queue.
type Graph uintptr

// NewStream returns a stream that does not wait for the default one.
func (*Context) NewStream() (Stream, error) {
	const nonBlocking = 1
	var s Stream
	err := cu.streamCreate.call(uintptr(unsafe.Pointer(&s)), nonBlocking)
	return s, err
}

// DestroyStream frees a stream.
func (*Context) DestroyStream(s Stream) error { return cu.streamDestroy.call(uintptr(s)) }

// Synchronize waits until a stream is empty.
func (*Context) Synchronize(s Stream) error { return cu.streamSynchronize.call(uintptr(s)) }

// Upload queues a copy. Unless src is pinned, the driver has read it by the time this returns.
func (*Context) Upload(s Stream, dst uint64, src []byte) error {
	return cu.copyToDevice.call(uintptr(dst), uintptr(unsafe.Pointer(unsafe.SliceData(src))), uintptr(len(src)), uintptr(s))
}

// Download queues a copy into pinned memory.
func (*Context) Download(s Stream, dst []byte, src uint64) error {
	return cu.copyToHost.call(uintptr(unsafe.Pointer(unsafe.SliceData(dst))), uintptr(src), uintptr(len(dst)), uintptr(s))
}

// Copy queues a copy within the device.
func (*Context) Copy(s Stream, dst, src uint64, bytes int) error {
	return cu.copyOnDevice.call(uintptr(dst), uintptr(src), uintptr(bytes), uintptr(s))
}

// Capture records what queue puts on a stream, without running it.
func (*Context) Capture(s Stream, queue func() error) (g Graph, err error) {
	const relaxed = 2 // other threads go on allocating and loading meanwhile
	if err := cu.beginCapture.call(uintptr(s), relaxed); err != nil {
		return 0, err
	}
	queued := false
	defer func() { // even a panic must not leave the stream capturing
		var captured uintptr
		if err = cmp.Or(err, cu.endCapture.call(uintptr(s), uintptr(unsafe.Pointer(&captured)))); err == nil && queued {
			err = cu.graphInstantiate.call(uintptr(unsafe.Pointer(&g)), captured, 0)
		}
		if captured != 0 {
			err = cmp.Or(err, cu.graphDestroy.call(captured))
		}
	}()
	err = queue()
	queued = true
	return 0, err
}

// Replay queues a graph.
func (*Context) Replay(s Stream, g Graph) error { return cu.graphLaunch.call(uintptr(g), uintptr(s)) }

// DestroyGraph frees a graph, once any replay has finished.
func (*Context) DestroyGraph(g Graph) error { return cu.graphExecDestroy.call(uintptr(g)) }

package driver

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unsafe"
)

// cu holds the driver's entry points, once Load has succeeded.
var cu struct {
	init, driverGetVersion, getErrorString                                  function
	deviceGetCount, deviceGet, deviceGetName, deviceGetAttribute, totalMem  function
	primaryCtxRetain, primaryCtxRelease, ctxPush, ctxPop, ctxGetDevice      function
	memAlloc, memFree, memHostAlloc, memFreeHost, memGetInfo                function
	copyToDevice, copyToHost, copyOnDevice                                  function
	streamCreate, streamDestroy, streamSynchronize                          function
	beginCapture, endCapture, graphInstantiate, graphLaunch                 function
	graphDestroy, graphExecDestroy                                          function
	moduleLoad, moduleUnload, moduleGetFunction, funcSetAttribute, launchEx function
}

// Driver is the installed driver.
type Driver struct {
	Library
	Major, Minor int // of the newest CUDA that it runs
}

// ErrOutOfMemory matches the error of any call that found the card's memory full.
var ErrOutOfMemory = errors.New("out of device memory")

// Is matches ErrOutOfMemory. Modules, graphs, streams and launches take the card's memory too.
func (e *Error) Is(target error) bool {
	const outOfMemory = 2 // in the driver alone: other libraries have their own statuses
	ofDriver := strings.HasPrefix(e.Call, "cu") && !strings.HasPrefix(e.Call, "cublas")
	return target == ErrOutOfMemory && ofDriver && e.Status == outOfMemory && e.Call != "cuMemHostAlloc"
}

// Load opens and initialises the driver, once.
var Load = sync.OnceValues(func() (*Driver, error) {
	handle, err := openLibrary(driverFile)
	if err != nil {
		return nil, fmt.Errorf("found no NVIDIA driver (%w): install release 525 or later from nvidia.com/drivers", err)
	}
	d := &Driver{Library: Library{Path: driverFile, handle: handle}}
	if err := d.resolve(describeStatus, map[string]*function{
		"cuInit": &cu.init, "cuDriverGetVersion": &cu.driverGetVersion, "cuGetErrorString": &cu.getErrorString,
		"cuDeviceGetCount": &cu.deviceGetCount, "cuDeviceGet": &cu.deviceGet, "cuDeviceGetName": &cu.deviceGetName,
		"cuDeviceGetAttribute": &cu.deviceGetAttribute, "cuDeviceTotalMem_v2": &cu.totalMem,
		"cuDevicePrimaryCtxRetain": &cu.primaryCtxRetain, "cuDevicePrimaryCtxRelease_v2": &cu.primaryCtxRelease,
		"cuCtxPushCurrent_v2": &cu.ctxPush, "cuCtxPopCurrent_v2": &cu.ctxPop, "cuCtxGetDevice": &cu.ctxGetDevice,
		"cuMemAlloc_v2": &cu.memAlloc, "cuMemFree_v2": &cu.memFree, "cuMemGetInfo_v2": &cu.memGetInfo,
		"cuMemHostAlloc": &cu.memHostAlloc, "cuMemFreeHost": &cu.memFreeHost,
		"cuMemcpyHtoDAsync_v2": &cu.copyToDevice, "cuMemcpyDtoHAsync_v2": &cu.copyToHost, "cuMemcpyDtoDAsync_v2": &cu.copyOnDevice,
		"cuStreamCreate": &cu.streamCreate, "cuStreamDestroy_v2": &cu.streamDestroy, "cuStreamSynchronize": &cu.streamSynchronize,
		"cuStreamBeginCapture_v2": &cu.beginCapture, "cuStreamEndCapture": &cu.endCapture,
		"cuGraphInstantiateWithFlags": &cu.graphInstantiate, "cuGraphLaunch": &cu.graphLaunch,
		"cuGraphDestroy": &cu.graphDestroy, "cuGraphExecDestroy": &cu.graphExecDestroy,
		"cuModuleLoadData": &cu.moduleLoad, "cuModuleUnload": &cu.moduleUnload, "cuModuleGetFunction": &cu.moduleGetFunction,
		"cuFuncSetAttribute": &cu.funcSetAttribute, "cuLaunchKernelEx": &cu.launchEx,
	}); err != nil {
		return nil, err
	}
	var version int32
	if err := cu.driverGetVersion.call(uintptr(unsafe.Pointer(&version))); err != nil {
		return nil, err
	}
	d.Major, d.Minor = int(version/1000), int(version%1000/10)
	d.Version = fmt.Sprintf("CUDA %d.%d", d.Major, d.Minor)
	if d.Major < oldestMajor {
		return nil, fmt.Errorf("the NVIDIA driver is for %s: install release 525 or later", d.Version)
	}
	return d, cu.init.call(0)
})

func describeStatus(status int32) string {
	var message uintptr
	if callC(cu.getErrorString.address, uintptr(status), uintptr(unsafe.Pointer(&message))); message == 0 {
		return fmt.Sprintf("status %d", status)
	}
	return cString(message)
}

// Properties describes a card.
type Properties struct {
	Ordinal         int
	Name            string
	Capability      int // major*10 + minor
	Multiprocessors int
	SharedPerBlock  int // bytes of shared memory that a block can ask for
	Memory          int
}

// Count returns the number of cards.
func (*Driver) Count() (int, error) {
	var count int32
	err := cu.deviceGetCount.call(uintptr(unsafe.Pointer(&count)))
	return int(count), err
}

// Properties describes the card with an ordinal.
func (d *Driver) Properties(ordinal int) (Properties, error) {
	card, err := d.card(ordinal)
	if err != nil {
		return Properties{}, err
	}
	attribute := func(id uintptr) int {
		var value int32
		err = errors.Join(err, cu.deviceGetAttribute.call(uintptr(unsafe.Pointer(&value)), id, card))
		return int(value)
	}
	const multiprocessors, major, minor, sharedOptIn = 16, 75, 76, 97
	p := Properties{
		Ordinal: ordinal, Capability: attribute(major)*10 + attribute(minor),
		Multiprocessors: attribute(multiprocessors), SharedPerBlock: attribute(sharedOptIn),
	}
	name := make([]byte, 256)
	err = errors.Join(err,
		cu.deviceGetName.call(uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)), card),
		cu.totalMem.call(uintptr(unsafe.Pointer(&p.Memory)), card))
	name, _, _ = bytes.Cut(name, []byte{0})
	p.Name = string(name)
	return p, err
}

func (d *Driver) card(ordinal int) (uintptr, error) {
	count, err := d.Count()
	if err != nil {
		return 0, err
	}
	if ordinal < 0 || ordinal >= count {
		return 0, fmt.Errorf("there is no cuda:%d: this machine has %d NVIDIA GPUs", ordinal, count)
	}
	var card int32
	err = cu.deviceGet.call(uintptr(unsafe.Pointer(&card)), uintptr(ordinal))
	return uintptr(card), err
}

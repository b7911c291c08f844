package driver

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

var nvrtc struct {
	version, getErrorString, archCount, archs, create, destroy, compile function
	logSize, log, cubinSize, cubin, ptxSize, ptx                        function
}

// Compiler is NVRTC. It needs no GPU, and may be used from many goroutines.
type Compiler struct {
	Library
	capabilities []int32 // ascending
}

// toolkitMajor is the newest release whose libraries work here.
func toolkitMajor() int {
	if d, err := Load(); err == nil {
		return d.Major
	}
	return newestMajor
}

// oldestMinor is the first NVRTC of oldestMajor that compiles st.async, which Hopper's products use.
const oldestMinor = 1

// installHint names a toolkit package for pip and for conda. It gives a lower bound, or they would
// be content with a release that is too old.
func installHint(pip, conda string) string {
	major, minor := min(toolkitMajor(), newestMajor), 0
	if major == oldestMajor {
		pip, minor = pip+"-cu12", oldestMinor
	}
	versions := fmt.Sprintf(">=%d.%d,<%d", major, minor, major+1)
	return fmt.Sprintf(`the CUDA toolkit, "pip install '%s'" or "conda install -c conda-forge '%s'"`, pip+versions, conda+versions)
}

// LoadCompiler opens NVRTC, once.
var LoadCompiler = sync.OnceValues(func() (*Compiler, error) {
	library, err := findLibrary("nvrtc", toolkitMajor(), installHint("nvidia-cuda-nvrtc", "cuda-nvrtc"), prepareCompiler)
	if err != nil {
		return nil, err
	}
	if filepath.IsAbs(library.Path) {
		beside, _ := filepath.Glob(filepath.Join(filepath.Dir(library.Path), companions))
		for _, path := range beside {
			_, _ = openLibrary(path) // if the one that matters fails, NVRTC's log says so
		}
	}
	var count int32
	if err := nvrtc.archCount.call(uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	c := &Compiler{library, make([]int32, count)}
	return c, nvrtc.archs.call(uintptr(unsafe.Pointer(&c.capabilities[0])))
})

func prepareCompiler(library *Library) error {
	describe := func(status int32) string { return cString(callC(nvrtc.getErrorString.address, uintptr(status))) }
	if err := library.resolve(describe, map[string]*function{
		"nvrtcVersion": &nvrtc.version, "nvrtcGetErrorString": &nvrtc.getErrorString,
		"nvrtcGetNumSupportedArchs": &nvrtc.archCount, "nvrtcGetSupportedArchs": &nvrtc.archs,
		"nvrtcCreateProgram": &nvrtc.create, "nvrtcDestroyProgram": &nvrtc.destroy, "nvrtcCompileProgram": &nvrtc.compile,
		"nvrtcGetProgramLogSize": &nvrtc.logSize, "nvrtcGetProgramLog": &nvrtc.log,
		"nvrtcGetCUBINSize": &nvrtc.cubinSize, "nvrtcGetCUBIN": &nvrtc.cubin,
		"nvrtcGetPTXSize": &nvrtc.ptxSize, "nvrtcGetPTX": &nvrtc.ptx,
	}); err != nil {
		return err
	}
	var major, minor int32
	if err := nvrtc.version.call(uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor))); err != nil {
		return err
	}
	library.Version = fmt.Sprintf("%d.%d", major, minor)
	if major == oldestMajor && minor < oldestMinor {
		return fmt.Errorf("%s is NVRTC %s, and Kiln needs %d.%d or later", library.Path, library.Version, oldestMajor, oldestMinor)
	}
	return nil
}

// Target returns the architecture to compile for: the card's own machine code or, for a card newer
// than this NVRTC, the newest PTX, which the driver translates.
func (c *Compiler) Target(capability int) string {
	at, found := slices.BinarySearch(c.capabilities, int32(capability))
	switch {
	case found && capability == 90:
		return "sm_90a" // with the instructions that only Hopper has
	case found || at == 0:
		return fmt.Sprintf("sm_%d", capability)
	default:
		return fmt.Sprintf("compute_%d", c.capabilities[at-1])
	}
}

// Compile turns CUDA C++ into an image for a Target.
func (c *Compiler) Compile(name, source, target string) ([]byte, error) {
	var program uintptr
	if err := nvrtc.create.call(uintptr(unsafe.Pointer(&program)),
		uintptr(unsafe.Pointer(terminated(source))), uintptr(unsafe.Pointer(terminated(name))), 0, 0, 0); err != nil {
		return nil, err
	}
	defer func() { _ = nvrtc.destroy.call(uintptr(unsafe.Pointer(&program))) }() // the handle is valid
	read := func(size, contents *function) ([]byte, error) {
		var n int
		if err := size.call(program, uintptr(unsafe.Pointer(&n))); err != nil {
			return nil, err
		}
		data := make([]byte, n)
		return data, contents.call(program, uintptr(unsafe.Pointer(unsafe.SliceData(data))))
	}
	options := []*byte{terminated("--std=c++17"), terminated("--gpu-architecture=" + target), terminated("-default-device")}
	if err := nvrtc.compile.call(program, uintptr(len(options)), uintptr(unsafe.Pointer(&options[0]))); err != nil {
		log, _ := read(&nvrtc.logSize, &nvrtc.log)
		return nil, fmt.Errorf("compiling %s for %s: %w\n%s", name, target, err, strings.TrimRight(string(log), "\x00\n"))
	}
	if strings.HasPrefix(target, "compute") {
		return read(&nvrtc.ptxSize, &nvrtc.ptx)
	}
	return read(&nvrtc.cubinSize, &nvrtc.cubin)
}

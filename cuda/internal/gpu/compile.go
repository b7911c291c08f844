package gpu

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/kiln/kiln/cuda/internal/driver"
)

// compiler compiles kernels for one card, through a cache on disk.
type compiler struct {
	nvrtc  *driver.Compiler
	target string
	folder string // empty for no cache
}

func newCompiler(nvrtc *driver.Compiler, capability int) *compiler {
	c := &compiler{nvrtc: nvrtc, target: nvrtc.Target(capability), folder: os.Getenv("KILN_CACHE")}
	if user, err := os.UserCacheDir(); c.folder == "" && err == nil {
		c.folder = filepath.Join(user, "kiln")
	}
	return c
}

// image returns the compiled source. A cache file is the image followed by its checksum; the driver
// trusts what it loads, so a file that fails the check is compiled again.
func (c *compiler) image(name, source string) ([]byte, error) {
	if c.folder == "" {
		return c.nvrtc.Compile(name, source, c.target)
	}
	key := sha256.Sum256([]byte(c.nvrtc.Version + "\x00" + c.target + "\x00" + source))
	path := filepath.Join(c.folder, "cuda", name+"-"+hex.EncodeToString(key[:16]))
	if stored, err := os.ReadFile(path); err == nil && len(stored) > sha256.Size {
		image := stored[:len(stored)-sha256.Size]
		if sum := sha256.Sum256(image); bytes.HasSuffix(stored, sum[:]) {
			return image, nil
		}
	}
	image, err := c.nvrtc.Compile(name, source, c.target)
	if err == nil {
		sum := sha256.Sum256(image)
		_ = writeAtomically(path, append(image, sum[:]...)) // without a cache, the next start is only slower
	}
	return image, err
}

func writeAtomically(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "partial-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// moduleKey is a kernel's source in two parts, so that looking one up does not copy the long one.
type moduleKey struct {
	source    *Source
	generated string
}

// module is one specialisation of a kernel. It compiles in the background from the moment a launch
// is bound, so a model's kernels compile side by side.
type module struct {
	load func() (driver.Kernel, error) // waits for the compiler; needs the context

	mu     sync.Mutex
	shared int // the most dynamic shared memory that it has been allowed
}

var compileSlots = make(chan struct{}, runtime.GOMAXPROCS(0))

func (c *Card) module(key moduleKey, text func() string) *module {
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.modules[key]; m != nil {
		return m
	}
	compiled := sync.OnceValues(func() ([]byte, error) {
		compileSlots <- struct{}{}
		defer func() { <-compileSlots }()
		return c.compiler.image(key.source.Name, text())
	})
	go compiled() //nolint:errcheck // load reports the error
	var kernel driver.Kernel
	m := &module{}
	m.load = func() (driver.Kernel, error) {
		image, err := compiled()
		m.mu.Lock()
		defer m.mu.Unlock()
		if err == nil && kernel == 0 { // a load that ran out of memory is tried again
			kernel, err = c.context.LoadKernel(image, entryName(key.source))
		}
		return kernel, err
	}
	c.modules[key] = m
	return m
}

// kernel returns the loaded function, allowed to use this much dynamic shared memory.
func (m *module) kernel(context Context, shared int) (driver.Kernel, error) {
	k, err := m.load()
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && shared > m.shared {
		if err = context.AllowShared(k, shared); err == nil {
			m.shared = shared
		}
	}
	if err != nil {
		return 0, err
	}
	return k, nil
}

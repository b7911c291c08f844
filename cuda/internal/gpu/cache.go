package gpu

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/kiln/kiln/cuda/internal/driver"
)

// compiler compiles kernels for one card, through a cache on disk. The cache has a folder for each
// release of NVRTC, and a file's name depends on nothing that is installed.
type compiler struct {
	card   driver.Properties
	ptx    bool   // the card runs PTX in place of machine code
	folder string // empty for no cache

	nvrtc       *driver.Compiler
	missing     error // why nvrtc is nil
	driverMajor int   // the newest CUDA whose code the card can load

	unsaved atomic.Pointer[error] // why a kernel that was compiled is not in the cache
}

func newCompiler(card driver.Properties, ptx bool) *compiler {
	c := &compiler{card: card, ptx: ptx, folder: os.Getenv("KILN_CACHE"), driverMajor: math.MaxInt}
	if user, err := os.UserCacheDir(); c.folder == "" && err == nil {
		c.folder = filepath.Join(user, "kiln")
	}
	if nvrtc, err := driver.LoadCompiler(); err == nil {
		c.nvrtc = nvrtc
	} else {
		c.missing = err
	}
	if d, err := driver.Load(); err == nil && !ptx {
		c.driverMajor = d.Major
	}
	return c
}

var firstCompilation sync.Once

// image returns the compiled source. An NVRTC takes only its own files, so that a newer one's fixes count.
func (c *compiler) image(name, source string) ([]byte, error) {
	key := sha256.Sum256(fmt.Appendf(nil, "%d %t\x00%s", c.card.Capability, c.ptx, source))
	file := name + "-" + hex.EncodeToString(key[:16])
	if c.nvrtc == nil {
		return c.precompiled(file)
	}
	if image, err := c.read(c.nvrtc.Version, file); err == nil {
		return image, nil
	}
	target := c.nvrtc.Target(c.card.Capability)
	if c.ptx {
		target = strings.Replace(target, "sm_", "compute_", 1)
	}
	firstCompilation.Do(func() { // a short one, alone; the next reports any error
		keepingSignals(func() { _, _ = c.nvrtc.Compile("empty", "", target) })
	})
	image, err := c.nvrtc.Compile(name, source, target)
	if err != nil {
		return nil, err
	}
	if err := c.write(c.nvrtc.Version, file, image); err != nil { // without a cache, the next start is only slower
		c.unsaved.Store(new(fmt.Errorf("writing the kernel cache: %w", err)))
	}
	return image, nil
}

// precompiled returns a file of the newest release that has it, and whose code the driver can load.
func (c *compiler) precompiled(file string) ([]byte, error) {
	releases, err := c.releases()
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, r := range releases {
		image, failure := c.read(r.name, file)
		switch {
		case failure == nil && r.major <= c.driverMajor:
			return image, nil
		case failure == nil:
			err = fmt.Errorf("NVRTC %s compiled it, and the driver is for CUDA %d", r.name, c.driverMajor)
		case !errors.Is(failure, fs.ErrNotExist):
			err = failure
		}
	}
	problem := fmt.Sprintf("is not in the cache %q", c.folder)
	if err != nil {
		problem = fmt.Sprintf("in the cache %q cannot be used (%v)", c.folder, err)
	}
	return nil, fmt.Errorf("the kernel %s %s, and there is no NVRTC to compile it.\n"+
		`Either fill KILN_CACHE with "kiln precompile MODEL --card %s" for these shapes and this precision, by this version of Kiln.`+
		"\nOr add NVRTC: %w", file, problem, Numbers(c.card), c.missing)
}

// Numbers spells all of a card that its kernels depend on: its compute capability, its
// multiprocessors, and the KiB of shared memory that a block can have.
func Numbers(p driver.Properties) string {
	return fmt.Sprintf("%d.%d,%d,%d", p.Capability/10, p.Capability%10, p.Multiprocessors, p.SharedPerBlock>>10)
}

type release struct {
	name         string
	major, minor int
}

// releases lists those of NVRTC that have a folder in the cache, newest first.
func (c *compiler) releases() (list []release, err error) {
	if c.folder == "" {
		return nil, errNoFolder
	}
	entries, err := os.ReadDir(filepath.Join(c.folder, "cuda"))
	for _, entry := range entries {
		r := release{name: entry.Name()}
		if _, err := fmt.Sscanf(r.name, "%d.%d", &r.major, &r.minor); err == nil {
			list = append(list, r)
		}
	}
	slices.SortFunc(list, func(a, b release) int { return cmp.Or(b.major-a.major, b.minor-a.minor) })
	return list, err
}

var errNoFolder = errors.New("this user has no cache folder: set KILN_CACHE")

// read returns the image in a file, where its checksum follows it. The driver trusts what it loads.
func (c *compiler) read(release, file string) ([]byte, error) {
	if c.folder == "" {
		return nil, errNoFolder
	}
	stored, err := os.ReadFile(filepath.Join(c.folder, "cuda", release, file))
	if err != nil {
		return nil, err
	}
	image := stored[:max(len(stored)-sha256.Size, 0)]
	if sum := sha256.Sum256(image); len(image) == 0 || !bytes.HasSuffix(stored, sum[:]) {
		return nil, errors.New("its file is damaged")
	}
	return image, nil
}

// write stores an image atomically.
func (c *compiler) write(release, file string, image []byte) error {
	if c.folder == "" {
		return errNoFolder
	}
	folder := filepath.Join(c.folder, "cuda", release)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	partial, err := os.CreateTemp(folder, "partial-*")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	sum := sha256.Sum256(image)
	_, err = partial.Write(slices.Concat(image, sum[:]))
	if err = cmp.Or(err, partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), filepath.Join(folder, file))
}

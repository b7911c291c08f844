// Package outfile writes every file that Kiln gives its user. It refuses a file that the work has read,
// and replaces another in one step, so that no failure or interruption leaves half of one.
package outfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
)

// Write saves what fill writes. sources are the paths that the work has read; one that names nothing is ignored.
func Write(path string, sources []string, fill func(io.Writer) error) error {
	target, err := Resolve(path, sources)
	if err != nil {
		return err
	}
	draft, err := target.Draft(fill)
	if err != nil {
		return err
	}
	defer draft.Discard()
	return draft.Commit()
}

// Target is a place that may be written.
type Target struct {
	name, path string
	old        fs.FileInfo // nil for none
	// Stream says that it is a pipe, a device or an open descriptor, which is written as it is.
	Stream bool
}

// Resolve follows the links to a target, and refuses one of the sources under any name.
func Resolve(path string, sources []string) (*Target, error) {
	t := &Target{name: path, path: path}
	t.old, _ = os.Stat(path) // the draft reports a path that cannot be used
	if t.old != nil {
		if t.old.IsDir() {
			return nil, t.blame(errors.New("it is a folder"))
		}
		t.Stream = !t.old.Mode().IsRegular()
	}
	for _, source := range sources {
		if info, err := os.Stat(source); err == nil && t.old != nil && !t.Stream && os.SameFile(info, t.old) {
			return nil, t.blame(fmt.Errorf("that would destroy %s, which is an input: choose another name", source))
		}
	}
	const mostLinks = 40
	for range mostLinks {
		if folder, err := filepath.EvalSymlinks(filepath.Dir(t.path)); err == nil {
			t.path = filepath.Join(folder, filepath.Base(t.path))
		}
		t.Stream = t.Stream || strings.HasPrefix(t.path, "/proc/") || strings.HasPrefix(t.path, "/dev/fd/")
		next, err := os.Readlink(t.path)
		if err != nil || t.Stream {
			return t, nil
		}
		if !filepath.IsAbs(next) {
			next = filepath.Join(filepath.Dir(t.path), next)
		}
		t.path = next
	}
	return nil, t.blame(errors.New("its links go round in a circle"))
}

// InPlace returns the target that replaces a source on purpose. A link is replaced itself, since what it
// leads to may be shared, as in a model cache.
func InPlace(path string) *Target {
	old, _ := os.Stat(path)
	return &Target{name: path, path: path, old: old}
}

// Exists reports whether writing would replace a file.
func (t *Target) Exists() bool { return t.old != nil && !t.Stream }

func (t *Target) blame(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err // its path may be the draft's
	}
	return fmt.Errorf("writing %s: %w", t.name, err)
}

// Draft is a complete file beside the one that it is to replace.
type Draft struct {
	target *Target
	path   string // "" if the target is a stream, and has the data already
}

// Draft writes the new contents. They replace the old ones at Commit.
func (t *Target) Draft(fill func(io.Writer) error) (*Draft, error) {
	d := &Draft{target: t}
	file, err := d.open()
	if err != nil {
		return nil, t.blame(err)
	}
	buffered := bufio.NewWriter(file)
	if err = fill(buffered); err == nil {
		err = buffered.Flush()
	}
	if err == nil && t.Exists() {
		err = file.Chmod(t.old.Mode().Perm())
	}
	if err == nil && !t.Stream {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		d.Discard()
		return nil, t.blame(err)
	}
	return d, nil
}

func (d *Draft) open() (*os.File, error) {
	t, mode := d.target, fs.FileMode(0o666)
	if t.Stream {
		return os.OpenFile(t.path, os.O_WRONLY|os.O_APPEND, 0)
	}
	if t.Exists() {
		if mode = t.old.Mode().Perm(); mode&0o200 == 0 { // renaming would not ask
			return nil, fs.ErrPermission
		}
	}
	d.path = filepath.Join(filepath.Dir(t.path), fmt.Sprintf(".kiln-%08x.tmp", rand.Uint32()))
	return os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
}

// Commit puts the draft in its target's place.
func (d *Draft) Commit() error {
	if d.path == "" {
		return nil
	}
	if err := os.Rename(d.path, d.target.path); err != nil {
		return d.target.blame(errors.Unwrap(err))
	}
	return nil
}

// Discard removes a draft that was not committed.
func (d *Draft) Discard() { _ = os.Remove(d.path) }

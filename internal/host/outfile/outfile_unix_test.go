//go:build unix

package outfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
)

func text(s string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, s)
		return err
	}
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func wantFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func TestASourceIsRefusedUnderAnyName(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("model", []byte("old"), 0o600), os.Link("model", "hard"), os.Symlink("model", "soft"), os.Symlink(".", "here"))
	for _, name := range []string{"model", "./model", "hard", "soft", "here/model"} {
		if err := Write(name, []string{"nothing", "soft"}, text("new")); err == nil || !strings.Contains(err.Error(), "destroy soft") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	wantFile(t, "model", "old")
}

func TestTheOldFileStaysUntilTheNewOneIsWhole(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("out", []byte("old"), 0o600), os.Chmod("out", 0o660))
	full := errors.New("the disk is full")
	err := Write("out", nil, func(w io.Writer) error {
		must(t, text(strings.Repeat("new", 1e5))(w))
		wantFile(t, "out", "old")
		return full
	})
	if entries, _ := os.ReadDir("."); !errors.Is(err, full) || len(entries) != 1 {
		t.Errorf("got %v, and the files %v", err, entries)
	}
	wantFile(t, "out", "old")
	must(t, Write("out", nil, text("new")))
	if info, _ := os.Stat("out"); info.Mode() != 0o660 {
		t.Errorf("the mode became %v", info.Mode())
	}
	must(t, os.Chmod("out", 0o400))
	if err := Write("out", nil, text("newer")); !errors.Is(err, os.ErrPermission) {
		t.Errorf("a protected file gave %v", err)
	}
	wantFile(t, "out", "new")
}

func TestLinksPipesAndDescriptorsAreWrittenThrough(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.Mkdir("sub", 0o700), os.Symlink("../real", "sub/link"), Write("sub/link", nil, text("new")))
	wantFile(t, "real", "new")

	must(t, syscall.Mkfifo("pipe", 0o600))
	done := make(chan error)
	go func() { done <- Write("pipe", nil, text("piped")) }()
	wantFile(t, "pipe", "piped")
	must(t, <-done)

	log, err := os.OpenFile("real", os.O_WRONLY|os.O_APPEND, 0) // as after `>> real`
	must(t, err, Write(fmt.Sprint("/dev/fd/", log.Fd()), nil, text("er")), text("!")(log), log.Close())
	wantFile(t, "real", "newer!")
}

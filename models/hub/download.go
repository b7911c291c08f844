package hub

import (
	"cmp"
	"context"
	"crypto/sha1" //nolint:gosec // git names small files by it
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// blob is the contents of a file, named by their hash.
type blob struct {
	file, address, hash string
	size                int64
}

var hashes = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// download puts a file in the snapshot, as a link to its blob.
func (r *repository) download(ctx context.Context, file string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", file, err)
		}
	}()
	link := filepath.Join(r.snapshot(), file)
	if exists(link) {
		return nil
	}
	b, err := r.describe(ctx, file)
	if err != nil {
		return err
	}
	stored, lock := filepath.Join(r.folder(), "blobs", b.hash), flock.New(filepath.Join(r.cache, ".locks", filepath.Base(r.folder()), b.hash+".lock"))
	for _, path := range []string{stored, link, lock.Path()} {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
	}
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if exists(link) {
		return nil
	}
	if !exists(stored) {
		if err := r.store(ctx, b, stored); err != nil {
			return err
		}
	}
	_ = os.Remove(link) // it may be left from a blob that was deleted
	target, err := filepath.Rel(filepath.Dir(link), stored)
	if err != nil || os.Symlink(target, link) != nil {
		return os.Rename(stored, link) // as Python does where links need a privilege
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (r *repository) describe(ctx context.Context, file string) (blob, error) {
	b := blob{file: file, address: r.id + "/resolve/" + r.commit + "/" + (&url.URL{Path: file}).EscapedPath()}
	response, err := r.ask(ctx, http.MethodHead, b.address, 0)
	if err != nil {
		return b, err
	}
	defer response.Body.Close()
	header := response.Header.Get
	b.hash = strings.Trim(strings.TrimPrefix(cmp.Or(header("X-Linked-Etag"), header("Etag")), "W/"), `"`)
	b.size, err = strconv.ParseInt(cmp.Or(header("X-Linked-Size"), header("Content-Length")), 10, 64)
	if err != nil || b.size < 0 || !hashes.MatchString(b.hash) {
		return b, errors.New("the server gives no size, or no hash to check it by")
	}
	return b, nil
}

// store downloads a blob. It goes on from where any earlier attempt stopped, for as long as attempts gain something.
func (r *repository) store(ctx context.Context, b blob, stored string) error {
	part, err := os.OpenFile(stored+".incomplete", os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer part.Close()
	done, err := part.Seek(0, io.SeekEnd)
	resumed := done > 0
	for best := done; err == nil && done < b.size; {
		if done, err = r.extend(ctx, b, part, done); done > best && ctx.Err() == nil {
			best, err = done, nil
		} else if err == nil {
			err = io.ErrUnexpectedEOF
		}
	}
	if err != nil {
		return err
	}
	sum := sha256.New()
	if len(b.hash) == 2*sha1.Size {
		sum = sha1.New() //nolint:gosec // see the import
		fmt.Fprintf(sum, "blob %d\x00", b.size)
	}
	_, err = io.Copy(sum, io.NewSectionReader(part, 0, done))
	switch err = errors.Join(err, part.Sync(), part.Close()); {
	case err != nil:
		return err
	case hex.EncodeToString(sum.Sum(nil)) == b.hash:
		return os.Rename(part.Name(), stored)
	}
	if err := os.Remove(part.Name()); err != nil || !resumed {
		return cmp.Or(err, errors.New("what arrived does not have the hash that the server gave"))
	}
	return r.store(ctx, b, stored) // the fault may be in the part from before
}

// extend makes one request for the rest of a blob, and returns how much of it the file then has.
func (r *repository) extend(ctx context.Context, b blob, part *os.File, done int64) (int64, error) {
	const stride = 1 << 20
	response, err := r.ask(ctx, http.MethodGet, b.address, done)
	if err != nil {
		return done, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusPartialContent {
		done = 0
	}
	for err == nil && done < b.size {
		var count int64
		count, err = io.CopyN(io.NewOffsetWriter(part, done), response.Body, min(stride, b.size-done))
		if done += count; r.Progress != nil {
			r.Progress(b.file, done, b.size)
		}
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return done, err
}

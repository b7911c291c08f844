package feed

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// contents can be read again and again, so that a large text is never in memory.
type contents struct {
	path string // of a regular file; or else
	data []byte
}

func openContents(path string) (contents, error) {
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		return contents{path: path}, err
	}
	data, err := os.ReadFile(path) // a pipe can be read only once
	return contents{data: data}, err
}

func (t contents) bytes() ([]byte, error) {
	if t.path == "" {
		return t.data, nil
	}
	return os.ReadFile(t.path)
}

// read gives use the text as UTF-8, with Unix line ends.
func (t contents) read(use func(io.Reader) error) error {
	var source io.Reader = bytes.NewReader(t.data)
	if t.path != "" {
		file, err := os.Open(t.path)
		if err != nil {
			return err
		}
		defer file.Close()
		source = file
	}
	return DecodeText(source, use)
}

// DecodeText gives use a stream of text as UTF-8, with Unix line ends.
func DecodeText(source io.Reader, use func(io.Reader) error) error {
	buffered, decoder := bufio.NewReader(source), encoding.UTF8Validator
	if first, _ := buffered.Peek(1); len(first) > 0 && first[0] >= utf8.RuneSelf { // or a first line of one letter would wait for a third byte
		decoder = unicode.BOMOverride(decoder)
	}
	err := use(transform.NewReader(transform.NewReader(buffered, decoder), lineEnds{})) // a Chain would lose the text before an error
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		return errors.New("save the file as UTF-8: it has other bytes")
	}
	return err
}

// lineEnds also takes \r\r\n as one, which Python's csv module writes on Windows.
type lineEnds struct{ transform.NopResetter }

func (lineEnds) Transform(dst, src []byte, atEOF bool) (written, read int, _ error) {
	for read < len(src) {
		plain, rest, found := bytes.Cut(src[read:], []byte{'\r'})
		n := copy(dst[written:], plain)
		written, read = written+n, read+n
		switch {
		case n < len(plain) || found && written == len(dst):
			return written, read, transform.ErrShortDst
		case !found:
			continue
		case !atEOF && (len(rest) == 0 || string(rest) == "\r"):
			return written, read, transform.ErrShortSrc
		case !bytes.HasPrefix(rest, []byte("\n")) && !bytes.HasPrefix(rest, []byte("\r\n")):
			dst[written] = '\n'
			written++
		}
		read++
	}
	return written, read, nil
}

// ReadLabels reads a file with the name of one class on each line.
func ReadLabels(path string) ([]string, error) {
	all, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	labels := strings.Split(strings.TrimRight(all, " \t\n"), "\n")
	for i, label := range labels {
		labels[i] = strings.TrimSpace(label)
	}
	return labels, nil
}

package feed

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/transform"
)

// decode gives use the tokens of the text, and says on which line any fault of syntax is.
func (t contents) decode(use func(*jsontext.Decoder) error) error {
	tokens := func(source io.Reader) io.Reader { return transform.NewReader(source, new(nonFiniteQuoter)) }
	err := t.read(func(source io.Reader) error { return use(jsontext.NewDecoder(tokens(source))) })
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return err
	}
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return fmt.Errorf("the key %q appears twice", syntax.JSONPointer.LastToken())
	}
	line := lineCounter(1)
	_ = t.read(func(source io.Reader) error { // it was read this far just now
		_, err := io.CopyN(&line, tokens(source), syntax.ByteOffset)
		return err
	})
	return fmt.Errorf("not valid JSON: line %d: %w", line, syntax.Err)
}

type lineCounter int

func (c *lineCounter) Write(data []byte) (int, error) {
	*c += lineCounter(bytes.Count(data, []byte{'\n'}))
	return len(data), nil
}

// nonFiniteQuoter makes strings of NaN and the infinities, which Python writes bare and JSON forbids.
type nonFiniteQuoter struct{ inString, escaped bool }

func (q *nonFiniteQuoter) Reset() { *q = nonFiniteQuoter{} }

func (q *nonFiniteQuoter) Transform(dst, src []byte, atEOF bool) (written, read int, _ error) {
	const longest = len("-Infinity")
	if has := func(c byte) bool { return bytes.IndexByte(src, c) >= 0 }; !q.inString && !has('"') && !has('N') && !has('I') {
		read = copy(dst, src[:max(len(src)-1, 0)]) // the last may be the sign of an infinity
		written = read
	}
	for ; read < len(src); written, read = written+1, read+1 {
		if len(dst)-written < longest+2 {
			return written, read, transform.ErrShortDst
		}
		c := src[read]
		dst[written] = c
		switch {
		case q.inString:
			q.inString, q.escaped = c != '"' || q.escaped, c == '\\' && !q.escaped
		case c == '"':
			q.inString = true
		case c != 'N' && c != 'I' && c != '-':
		case len(src)-read < longest && !atEOF:
			return written, read, transform.ErrShortSrc
		default:
			for _, word := range [...]string{"NaN", "Infinity", "-Infinity"} {
				if bytes.HasPrefix(src[read:], []byte(word)) {
					written, read = written+copy(dst[written:], `"`+word+`"`)-1, read+len(word)-1
					break
				}
			}
		}
	}
	return written, read, nil
}

// items visits each value of the list that comes next, or of the rest of the text if that is JSON lines.
func items(d *jsontext.Decoder, lines bool, visit func(index int) error) (count int, err error) {
	if !lines {
		_, err = d.ReadToken()
	}
	for ; err == nil && d.PeekKind() != ']' && d.PeekKind() != 0; count++ {
		err = visit(count)
	}
	if err == nil {
		if _, err = d.ReadToken(); lines && errors.Is(err, io.EOF) {
			err = nil
		}
	}
	return count, err
}

// members visits each value of the object that comes next.
func members(d *jsontext.Decoder, visit func(key string) error) error {
	_, err := d.ReadToken()
	for err == nil {
		var token jsontext.Token
		if token, err = d.ReadToken(); err != nil || token.Kind() == '}' {
			break
		}
		err = visit(token.String())
	}
	return err
}

// skip passes over a value token by token, since the decoder would hold the whole of it.
func skip(d *jsontext.Decoder) error {
	for depth := d.StackDepth(); ; {
		if _, err := d.ReadToken(); err != nil || d.StackDepth() == depth {
			return err
		}
	}
}

package wire

import (
	"bytes"
	"fmt"
)

// maxEntries bounds a request's inputs and outputs, each of which takes far more memory decoded
// than it need take in the text.
const maxEntries = 1 << 16

// standardize readies a request for package json. It quotes the bare NaN and Infinity that Python
// writes, and refuses too many entries.
func standardize(text []byte) ([]byte, error) {
	var quoted []byte
	copied, depth, entries := 0, 0, 0
	for at := 0; at < len(text); at++ {
		switch text[at] {
		case '"':
			at += stringLength(text[at:]) - 1
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		case ',':
			if depth <= 2 {
				entries++
			}
		case 'N', 'I', '-':
			if word := nonFinitePrefix(text[at:]); word != "" {
				quoted = append(append(quoted, text[copied:at]...), `"`+word+`"`...)
				copied = at + len(word)
				at = copied - 1
			}
		}
	}
	if entries > maxEntries {
		return nil, fmt.Errorf("the request lists more than %d inputs, outputs and parameters", maxEntries)
	}
	if quoted == nil {
		return text, nil
	}
	return append(quoted, text[copied:]...), nil
}

func nonFinitePrefix(text []byte) string {
	for _, word := range [...]string{"NaN", "Infinity", "-Infinity"} {
		if bytes.HasPrefix(text, []byte(word)) {
			return word
		}
	}
	return ""
}

// stringLength measures the JSON string that text starts with, quotes included.
func stringLength(text []byte) int {
	for at := 1; at < len(text); at++ {
		switch text[at] {
		case '\\':
			at++
		case '"':
			return at + 1
		}
	}
	return len(text)
}

// cursor is what remains of a text that is known to be valid JSON. Reading tensors through it
// takes no memory for each element, and loses no digit of an integer.
type cursor []byte

// peek skips to the next token, and returns its first byte.
func (c *cursor) peek() byte {
	for isSeparator((*c)[0]) {
		*c = (*c)[1:]
	}
	return (*c)[0]
}

// next returns a bracket, a string with its quotes, or another scalar.
func (c *cursor) next() (token []byte) {
	length := 1
	switch c.peek() {
	case '[', ']':
	case '"':
		length = stringLength(*c)
	default:
		for length < len(*c) && !isSeparator((*c)[length]) && (*c)[length] != ']' {
			length++
		}
	}
	token, *c = (*c)[:length], (*c)[length:]
	return token
}

func isSeparator(b byte) bool { return b == ',' || b <= ' ' }

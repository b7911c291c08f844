package tokenizer

import (
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

// charsmap is SentencePiece's table of replacements: a double-array trie, and the strings that its leaves point to.
type charsmap struct {
	units        []uint32
	replacements string
}

var errCharsmap = errors.New("the precompiled_charsmap is damaged")

func precompiled(data []byte) (normalizer, error) {
	if len(data) == 0 {
		return func(t text) text { return t }, nil
	}
	if len(data) < 8 {
		return nil, errCharsmap
	}
	size := int(binary.LittleEndian.Uint32(data))
	if size < 4 || size > len(data)-4 || !utf8.Valid(data[4+size:]) {
		return nil, errCharsmap
	}
	m := &charsmap{make([]uint32, size/4), string(data[4+size:])}
	_, err := binary.Decode(data[4:], binary.LittleEndian, m.units)
	return m.normalize, err
}

func (m *charsmap) unit(at uint32) uint32 {
	if int(at) >= len(m.units) {
		panic(failure{errCharsmap})
	}
	return m.units[at]
}

// lookup returns the replacement of the shortest prefix of s that has one.
func (m *charsmap) lookup(s string) (string, bool) {
	const hasLeaf, leafFlag = 1 << 8, 1 << 31
	children := func(unit uint32) uint32 { return unit >> 10 << (unit & (1 << 9) >> 6) }
	at := children(m.units[0])
	for i := 0; i < len(s) && s[i] != 0; i++ {
		at ^= uint32(s[i])
		unit := m.unit(at)
		if unit&(leafFlag|0xff) != uint32(s[i]) {
			break
		}
		if at ^= children(unit); unit&hasLeaf != 0 {
			start := int(m.unit(at) &^ leafFlag)
			if start >= len(m.replacements) || !utf8.RuneStart(m.replacements[start]) {
				panic(failure{errCharsmap})
			}
			replacement, _, _ := strings.Cut(m.replacements[start:], "\x00")
			return replacement, true
		}
	}
	return "", false
}

// normalize replaces a short grapheme as a whole, even for a match of its start, as the original does.
func (m *charsmap) normalize(t text) text {
	const shortGrapheme = 6
	w := t.rewrite()
	replace := func(start, end int) bool {
		replacement, found := m.lookup(t.s[start:end])
		if found {
			w.put(replacement, start)
		}
		return found
	}
	for start, end := 0, 0; start < len(t.s); start = end {
		if end = start + 1; t.s[start] == '\r' || !isASCII(t.s[start:min(end+1, len(t.s))]) {
			grapheme, _, _, _ := uniseg.FirstGraphemeClusterInString(t.s[start:], -1)
			end = start + len(grapheme)
		}
		if end-start < shortGrapheme && replace(start, end) {
			continue
		}
		for at, r := range t.s[start:end] {
			if from, to := start+at, start+at+utf8.RuneLen(r); to-from == end-start || !replace(from, to) {
				w.keep(from, to)
			}
		}
	}
	return w.text()
}

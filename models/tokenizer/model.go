package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// model cuts a word into the tokens of its vocabulary.
type model interface {
	tokenize(tokens []token, word string, work *scratch) []token
}

// token is an id, and the bytes of its word that it stands for.
type token struct{ id, start, end int }

// scratch is the memory of one goroutine.
type scratch struct {
	tokens  []token
	words   map[string][]token // those that BPE has seen
	symbols []symbol
	queue   mergeQueue
	steps   []step
}

type vocabulary struct {
	ids      map[string]int
	names    map[int]string
	size     int
	verbatim int // the id whose token shows its own text, or noValue
}

func (v *vocabulary) nameOf(t token, word string) string {
	if t.id == v.verbatim {
		return word[t.start:t.end]
	}
	return v.names[t.id]
}

// mustID returns the id of the token for unknown text, which a file may lack until it is needed.
func (v *vocabulary) mustID(unknown string) int {
	id, known := v.ids[unknown]
	if !known {
		panic(failure{fmt.Errorf("the text needs the token %q, which the vocabulary lacks", unknown)})
	}
	return id
}

// byteIDs returns the ids of the tokens <0x00> to <0xFF>, or noValue, if they are wanted.
func (v *vocabulary) byteIDs(wanted bool) (ids [256]int) {
	for b := range ids {
		if id, known := v.ids[fmt.Sprintf("<0x%02X>", b)]; known && wanted {
			ids[b] = id
		} else {
			ids[b] = noValue
		}
	}
	return ids
}

func spells(ids *[256]int, s string) bool {
	for i := range len(s) {
		if ids[s[i]] == noValue {
			return false
		}
	}
	return true
}

type modelFile struct {
	Type         string
	Vocab        json.RawMessage
	Merges       []json.RawMessage
	Dropout      float64
	Unknown      *string `json:"unk_token"`
	UnknownID    *int    `json:"unk_id"`
	Prefix       *string `json:"continuing_subword_prefix"`
	Suffix       string  `json:"end_of_word_suffix"`
	LongestWord  *int    `json:"max_input_chars_per_word"`
	FuseUnknown  bool    `json:"fuse_unk"`
	ByteFallback bool    `json:"byte_fallback"`
	IgnoreMerges bool    `json:"ignore_merges"`
}

// kind returns the model's type, which many published files leave to be told from their fields.
func (f *modelFile) kind() string {
	switch {
	case f.Type != "":
		return f.Type
	case f.Merges != nil:
		return "BPE"
	case bytes.HasPrefix(f.Vocab, []byte("[")):
		return "Unigram"
	case f.LongestWord != nil:
		return "WordPiece"
	default:
		return "WordLevel"
	}
}

func (f *modelFile) build() (model, *vocabulary, error) {
	v := &vocabulary{verbatim: noValue}
	if f.kind() == "Unigram" {
		m, err := newUnigram(f, v)
		return m, v, err
	}
	if err := json.Unmarshal(f.Vocab, &v.ids); err != nil {
		return nil, nil, fmt.Errorf("the vocabulary: %w", err)
	}
	v.names, v.size = make(map[int]string, len(v.ids)), len(v.ids)
	for name, id := range v.ids {
		if v.names[id] = name; id != int(int32(id)) || id < 0 {
			return nil, nil, fmt.Errorf("the token %q has the id %d", name, id)
		}
	}
	switch f.kind() {
	case "BPE":
		m, err := newBPE(f, v)
		return m, v, err
	case "WordPiece":
		if f.Prefix == nil || f.LongestWord == nil || f.Unknown == nil {
			return nil, nil, errors.New("a WordPiece needs unk_token, continuing_subword_prefix and max_input_chars_per_word")
		}
		return &wordPiece{v, *f.Unknown, *f.Prefix, *f.LongestWord}, v, nil
	case "WordLevel":
		return &wordLevel{v, *cmp.Or(f.Unknown, new("<unk>"))}, v, nil
	default:
		return nil, nil, fmt.Errorf("the model %q is not supported", f.Type)
	}
}

type wordLevel struct {
	*vocabulary
	unknown string
}

func (m *wordLevel) tokenize(tokens []token, word string, _ *scratch) []token {
	id, known := m.ids[word]
	if !known {
		id = m.mustID(m.unknown)
	}
	return append(tokens, token{id, 0, len(word)})
}

type wordPiece struct {
	*vocabulary
	unknown, prefix string
	longestWord     int
}

func (m *wordPiece) tokenize(tokens []token, word string, _ *scratch) []token {
	var memory [64]byte
	before, fits := len(tokens), utf8.RuneCountInString(word) <= m.longestWord
	for start := 0; fits && start < len(word); {
		piece := memory[:0]
		if start > 0 {
			piece = append(piece, m.prefix...)
		}
		piece, fits = append(piece, word[start:]...), false
		for end := len(word); end > start && !fits; {
			if id, known := m.ids[string(piece)]; known {
				tokens, start, fits = append(tokens, token{id, start, end}), end, true
			}
			_, size := utf8.DecodeLastRune(piece)
			piece, end = piece[:len(piece)-size], end-size
		}
	}
	if !fits {
		return append(tokens[:before], token{m.mustID(m.unknown), 0, len(word)})
	}
	return tokens
}

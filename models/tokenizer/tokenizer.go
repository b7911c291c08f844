// Package tokenizer turns text into a model's token ids and back, as a Hugging Face tokenizer.json
// describes. The names that docs/text.md shows are promised.
package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"unicode/utf8"
)

// Tokenizer is safe for any number of goroutines.
type Tokenizer struct {
	added      addedTokens
	normalize  normalizer
	split      splitter
	model      model
	vocabulary *vocabulary
	processor  processor
	decode     decoder
	tracks     bool // some step needs to know where a piece came from
	scratch    sync.Pool
}

// Options change how a text is encoded. The file's own padding and truncation are not applied.
type Options struct {
	MaxLength int  // the most ids, with the special tokens; 0 for no limit
	Bare      bool // add no special tokens
	Details   bool // also give Tokens and Offsets
}

// Encoding is an encoded text, or pair of texts.
type Encoding struct {
	IDs       []int
	TypeIDs   []int
	Tokens    []string
	Offsets   [][2]int // of each token's bytes in its own text; zero for an added special token
	Truncated bool
}

// Load reads a tokenizer.json. A component that this package lacks is an error.
func Load(path string) (*Tokenizer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	t, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// Parse is [Load] for the contents of the file.
func Parse(data []byte) (*Tokenizer, error) {
	var file struct {
		Added               []addedToken `json:"added_tokens"`
		Normalizer, Decoder *component
		Splitter            *component `json:"pre_tokenizer"`
		Processor           *component `json:"post_processor"`
		Model               *modelFile
	}
	if err := json.Unmarshal([]byte(strings.TrimPrefix(string(data), "\ufeff")), &file); err != nil {
		return nil, fmt.Errorf("it is not a tokenizer.json: %w", err)
	}
	if file.Model == nil {
		return nil, errors.New("it is not a tokenizer.json: it has no model")
	}
	t := &Tokenizer{}
	var failures [5]error
	t.model, t.vocabulary, failures[0] = file.Model.build()
	t.normalize, failures[1] = file.Normalizer.normalizer()
	t.split, failures[2] = file.Splitter.splitter(&t.tracks)
	t.decode, failures[3] = file.Decoder.decoder()
	t.processor, failures[4] = file.Processor.processor()
	if err := errors.Join(failures[:]...); err != nil {
		return nil, err
	}
	t.scratch.New = func() any { return &scratch{words: map[string][]token{}} }
	return t, t.addTokens(file.Added)
}

// Encode returns the ids of a text. Bytes that are not UTF-8 count as U+FFFD.
func (t *Tokenizer) Encode(text string, options Options) (Encoding, error) {
	return t.encode(options, text)
}

// EncodePair is Encode for two texts, such as a query and a passage. The longer one is cut first.
func (t *Tokenizer) EncodePair(first, second string, options Options) (Encoding, error) {
	return t.encode(options, first, second)
}

func (t *Tokenizer) encode(options Options, texts ...string) (_ Encoding, err error) {
	defer catch(&err)
	work := t.scratch.Get().(*scratch)
	defer t.scratch.Put(work)
	parts := make([]Encoding, len(texts))
	for i, s := range texts {
		parts[i] = t.encodeText(s, options.Details, work)
	}
	return t.processor.join(parts, options)
}

func (t *Tokenizer) encodeText(s string, details bool, work *scratch) (e Encoding) {
	add := func(id int, name string, from text) {
		if e.IDs = append(e.IDs, id); details {
			e.Tokens, e.Offsets = append(e.Tokens, name), append(e.Offsets, from.source())
		}
	}
	addWhole := func(id int, piece text) { add(id, piece.s, piece) }
	addWord := func(word text) {
		work.tokens = t.model.tokenize(work.tokens[:0], word.s, work)
		for _, token := range work.tokens {
			if details {
				add(token.id, t.vocabulary.nameOf(token, word.s), word.slice(token.start, token.end))
			} else {
				e.IDs = append(e.IDs, token.id)
			}
		}
	}
	whole := newText(s, details || t.tracks)
	if !utf8.ValidString(s) {
		whole = whole.mapRunes(utf8.AppendRune)
	}
	t.added.raw.split(whole, addWhole, func(plain text) {
		t.added.normalized.split(t.normalize(plain), addWhole, func(piece text) { t.split(piece, addWord) })
	})
	return e
}

// ID returns the id of a token.
func (t *Tokenizer) ID(token string) (id int, known bool) {
	if id, known = t.added.ids[token]; !known {
		id, known = t.vocabulary.ids[token]
	}
	return id, known
}

// Token returns the token that has an id.
func (t *Tokenizer) Token(id int) (token string, known bool) {
	if token, known = t.added.names[id]; !known {
		token, known = t.vocabulary.names[id]
	}
	return token, known
}

// failure carries an error out of the steps, which otherwise cannot fail.
type failure struct{ error }

func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = cause.error
	default:
		panic(cause)
	}
}

package tokenizer

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// decoder turns tokens into pieces of text. It may change its argument.
type decoder func(tokens []string) []string

// Decode returns the text of some ids, without the special tokens and the ids that it does not know.
func (t *Tokenizer) Decode(ids []int) (_ string, err error) {
	defer catch(&err)
	var tokens []string
	for _, id := range ids {
		if token, known := t.Token(id); known && !t.added.special[id] {
			tokens = append(tokens, token)
		}
	}
	return strings.Join(t.decode(tokens), ""), nil
}

// Stream decodes ids as they come. It holds back a character whose bytes have not all arrived.
type Stream struct {
	tokenizer *Tokenizer
	ids       []int  // the last that gave text, and those since
	context   int    // how many the former are
	shown     string // what they give on their own
}

// NewStream starts a stream after some earlier ids, which may decide whether its text begins with a space.
func (t *Tokenizer) NewStream(earlier ...int) (*Stream, error) {
	const enough = 8
	s := &Stream{tokenizer: t, ids: slices.Clone(earlier[max(len(earlier)-enough, 0):])}
	_, err := s.Flush()
	return s, err
}

// Next returns the text that one more id adds.
func (s *Stream) Next(id int) (string, error) {
	s.ids = append(s.ids, id)
	return s.advance(false)
}

// Flush returns what has been held back.
func (s *Stream) Flush() (string, error) { return s.advance(true) }

func (s *Stream) advance(all bool) (string, error) {
	whole, err := s.tokenizer.Decode(s.ids)
	if err != nil || whole == s.shown || !all && strings.HasSuffix(whole, string(utf8.RuneError)) {
		return "", err
	}
	added, extends := strings.CutPrefix(whole, s.shown)
	s.ids = s.ids[s.context:]
	s.context = len(s.ids)
	if s.shown, err = s.tokenizer.Decode(s.ids); !extends { // the decoder would have changed what is already out
		added = s.shown
	}
	return added, err
}

func each(change func(position int, token string, count int) string) decoder {
	return func(tokens []string) []string {
		for i, token := range tokens {
			tokens[i] = change(i, token, len(tokens))
		}
		return tokens
	}
}

func (c *component) decoder() (decoder, error) {
	if c == nil {
		return func(tokens []string) []string { return []string{strings.Join(tokens, " ")} }, nil
	}
	switch c.Type {
	case "Sequence":
		steps, err := buildAll(c.Decoders, (*component).decoder)
		return func(tokens []string) []string {
			for _, step := range steps {
				tokens = step(tokens)
			}
			return tokens
		}, err
	case "Fuse":
		return func(tokens []string) []string { return []string{strings.Join(tokens, "")} }, nil
	case "ByteLevel":
		return readBytes, nil
	case "ByteFallback":
		return joinBytes, nil
	case "Replace":
		p, err := c.Pattern.compile()
		return each(func(_ int, token string, _ int) string { return text{s: token}.replace(p, c.Content).s }), err
	case "Strip":
		return each(c.stripToken), nil
	case "WordPiece":
		return each(c.joinPiece), nil
	case "Metaspace":
		return each(func(position int, token string, _ int) string {
			if position == 0 && c.scheme() != "never" {
				return strings.ReplaceAll(token, c.Replacement, "")
			}
			return strings.ReplaceAll(token, c.Replacement, " ")
		}), nil
	case "BPEDecoder":
		return each(func(position int, token string, count int) string {
			return strings.ReplaceAll(token, c.Suffix, " "[:min(count-1-position, 1)])
		}), nil
	case "CTC":
		return func(tokens []string) []string { return each(c.spellLetter)(slices.Compact(tokens)) }, nil
	default:
		return nil, c.unknown("decoder")
	}
}

func (c *component) stripToken(_ int, token string, _ int) string {
	for range min(c.Start, len(token)) {
		token = strings.TrimPrefix(token, c.Content)
	}
	for range min(c.Stop, len(token)) {
		token = strings.TrimSuffix(token, c.Content)
	}
	return token
}

func (c *component) joinPiece(position int, token string, _ int) string {
	if rest, continues := strings.CutPrefix(token, c.Prefix); position > 0 && continues {
		token = rest
	} else if position > 0 {
		token = " " + token
	}
	if c.Cleanup {
		return closeUp(token)
	}
	return token
}

func (c *component) spellLetter(_ int, token string, _ int) string {
	if token = strings.ReplaceAll(token, c.PadToken, ""); c.Cleanup {
		return strings.ReplaceAll(closeUp(token), c.WordDelimiter, " ")
	}
	return token
}

// closeUp removes the spaces before English punctuation and contractions.
func closeUp(s string) string {
	for _, spaced := range []string{" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"} {
		s = strings.ReplaceAll(s, spaced, strings.TrimSpace(spaced))
	}
	return strings.ReplaceAll(s, " do not", " don't")
}

// readBytes undoes spellBytes. An added token may have other characters, and then stands for itself.
func readBytes(tokens []string) []string {
	var data []byte
	for _, token := range tokens {
		before := len(data)
		for _, r := range token {
			b, known := letterBytes[r]
			if data = append(data, b); !known {
				data = append(data[:before], token...)
				break
			}
		}
	}
	valid, _ := unicode.UTF8.NewDecoder().Bytes(data) // it replaces what it cannot read
	return []string{string(valid)}
}

// joinBytes makes text of each run of tokens such as <0xE2>.
func joinBytes(tokens []string) (out []string) {
	var run []byte
	flush := func() {
		if len(run) > 0 && utf8.Valid(run) {
			out = append(out, string(run))
		} else {
			out = append(out, slices.Repeat([]string{string(utf8.RuneError)}, len(run))...)
		}
		run = run[:0]
	}
	for _, token := range tokens {
		if len(token) == len("<0x00>") && strings.HasPrefix(token, "<0x") && token[5] == '>' {
			if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
				run = append(run, byte(b))
				continue
			}
		}
		flush()
		out = append(out, token)
	}
	flush()
	return out
}

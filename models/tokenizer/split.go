package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// splitter cuts a text into the words that a model takes one at a time. None is empty.
type splitter func(t text, emit func(text))

func unsplit(t text, emit func(text)) { emit(t) }

func (first splitter) then(second splitter) splitter {
	return func(t text, emit func(text)) { first(t, func(piece text) { second(piece, emit) }) }
}

// splitter builds a pre-tokenizer, and sets tracks if that needs to know where pieces came from.
func (c *component) splitter(tracks *bool) (splitter, error) {
	if c == nil {
		return unsplit, nil
	}
	spaces := splitAt(characters(unicode.IsSpace), removed, false)
	switch c.Type {
	case "Sequence":
		steps, err := buildAll(c.Pretokenizers, func(part *component) (splitter, error) { return part.splitter(tracks) })
		all := splitter(unsplit)
		for _, step := range steps {
			all = all.then(step)
		}
		return all, err
	case "WhitespaceSplit":
		return spaces, nil
	case "Whitespace":
		return spaces.then(splitAt(characters(isWord), contiguous, false)), nil
	case "BertPreTokenizer":
		return spaces.then(splitAt(characters(isPunctuation), isolated, false)), nil
	case "Punctuation":
		return c.splitAt(characters(isPunctuation))
	case "Digits":
		if c.IndividualDigits {
			return splitAt(characters(unicode.IsNumber), isolated, false), nil
		}
		return splitAt(characters(unicode.IsNumber), contiguous, false), nil
	case "CharDelimiterSplit":
		return splitAt(literal(c.Delimiter), removed, false), nil
	case "Split":
		p, err := c.Pattern.compile()
		split, unknown := c.splitAt(p)
		return split, cmp.Or(err, unknown)
	case "Metaspace":
		*tracks = *tracks || c.scheme() == "first"
		return c.metaspace()
	case "ByteLevel":
		return c.byteLevel(), nil
	default:
		return nil, c.unknown("pre-tokenizer")
	}
}

// behavior is what becomes of a delimiter.
type behavior string

const (
	removed      behavior = "Removed"
	isolated     behavior = "Isolated"
	contiguous   behavior = "Contiguous"
	withPrevious behavior = "MergedWithPrevious"
	withNext     behavior = "MergedWithNext"
)

func (c *component) splitAt(p pattern) (splitter, error) {
	how := cmp.Or(behavior(c.Behavior), isolated)
	if !slices.Contains([]behavior{removed, isolated, contiguous, withPrevious, withNext}, how) {
		return nil, fmt.Errorf("the behavior %q is not supported", how)
	}
	return splitAt(p, how, c.Invert), nil
}

func splitAt(p pattern, how behavior, invert bool) splitter {
	return func(t text, emit func(text)) {
		start, done, afterDelimiter := 0, 0, false // the word so far is from start to done
		flush := func() {
			if start < done {
				emit(t.slice(start, done))
			}
			start = done
		}
		next := func(end int, isDelimiter bool) {
			joins := how == contiguous && isDelimiter == afterDelimiter ||
				how == withPrevious && isDelimiter && !afterDelimiter || how == withNext && !isDelimiter && afterDelimiter
			if !joins {
				flush()
			}
			if done, afterDelimiter = end, isDelimiter; how == removed && isDelimiter {
				start = done
			}
		}
		p(t.s, func(from, to int) {
			if from > done {
				next(from, invert)
			}
			next(to, !invert)
		})
		if done < len(t.s) {
			next(len(t.s), invert)
		}
		flush()
	}
}

// scheme says which pieces a Metaspace starts with its replacement.
func (c *component) scheme() string {
	if !unlessFalse(c.AddPrefixSpace) {
		return "never"
	}
	return cmp.Or(c.PrependScheme, "always")
}

func (c *component) metaspace() (splitter, error) {
	scheme, split, space := c.scheme(), splitter(unsplit), literal(" ")
	if utf8.RuneCountInString(c.Replacement) != 1 || !slices.Contains([]string{"always", "first", "never"}, scheme) {
		return nil, errors.New("a Metaspace needs one character as its replacement, and always, first or never as its prepend_scheme")
	}
	if unlessFalse(c.Split) {
		split = splitAt(literal(c.Replacement), withNext, false)
	}
	return func(t text, emit func(text)) {
		isFirst := t.source()[0] == 0
		if t = t.replace(space, c.Replacement); !strings.HasPrefix(t.s, c.Replacement) && (scheme == "always" || scheme == "first" && isFirst) {
			t = t.prepend(c.Replacement)
		}
		split(t, emit)
	}, nil
}

// gpt2Words is the expression that a ByteLevel implies.
var gpt2Words = sync.OnceValue(func() splitter {
	p, err := regular(`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`)
	if err != nil {
		panic(err)
	}
	return splitAt(p, isolated, false)
})

func (c *component) byteLevel() splitter {
	split := splitter(unsplit)
	if unlessFalse(c.UseRegex) {
		split = gpt2Words()
	}
	return func(t text, emit func(text)) {
		if unlessFalse(c.AddPrefixSpace) && t.s[0] != ' ' {
			t = t.prepend(" ")
		}
		split(t, func(word text) { emit(spellBytes(word)) })
	}
}

// byteLetters gives each byte a visible character: its own in Latin-1, or else the next from U+0100 on.
var byteLetters, letterBytes = func() (letters [256]rune, bytes map[rune]byte) {
	bytes = map[rune]byte{}
	spare := rune(256)
	for b := range rune(256) {
		if letters[b] = b; b == ' ' || !unicode.IsPrint(b) {
			letters[b], spare = spare, spare+1
		}
		bytes[letters[b]] = byte(b)
	}
	return letters, bytes
}()

func spellBytes(t text) text {
	w := t.rewrite()
	for at := range len(t.s) {
		w.out = utf8.AppendRune(w.out, byteLetters[t.s[at]])
		w.cameFrom(at)
	}
	return w.text()
}

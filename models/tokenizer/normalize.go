package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

type normalizer func(text) text

var forms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

func (c *component) normalizer() (normalizer, error) {
	if c == nil {
		return func(t text) text { return t }, nil
	}
	if form, isForm := forms[c.Type]; isForm {
		return func(t text) text { return inForm(form, t) }, nil
	}
	switch c.Type {
	case "Sequence":
		steps, err := buildAll(c.Normalizers, (*component).normalizer)
		return func(t text) text {
			for _, step := range steps {
				t = step(t)
			}
			return t
		}, err
	case "BertNormalizer":
		return c.bert, nil
	case "Lowercase":
		return lowercase, nil
	case "StripAccents":
		return func(t text) text { return without(t, isMark) }, nil
	case "Strip":
		return c.strip, nil
	case "Prepend":
		return func(t text) text { return t.prepend(c.Prepend) }, nil
	case "Replace":
		p, err := c.Pattern.compile()
		return func(t text) text { return t.replace(p, c.Content) }, err
	case "Nmt":
		return func(t text) text { return t.mapRunes(appendNMT) }, nil
	case "ByteLevel":
		return spellBytes, nil
	case "Precompiled":
		return precompiled(c.Charsmap)
	default:
		return nil, c.unknown("normalizer")
	}
}

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// inForm normalises as Unicode 9 does, which knows nothing of later characters.
func inForm(form norm.Form, t text) text {
	if isASCII(t.s) || form.QuickSpanString(t.s) == len(t.s) {
		return t
	}
	w := t.rewrite()
	for start := 0; start < len(t.s); {
		first, size := utf8.DecodeRuneInString(t.s[start:])
		end := start + size
		if !inUnicode9(first) {
			w.keep(start, end)
			start = end
			continue
		}
		for end < len(t.s) {
			next, size := utf8.DecodeRuneInString(t.s[end:])
			if !inUnicode9(next) || form.PropertiesString(t.s[end:]).BoundaryBefore() {
				break
			}
			end += size
		}
		if segment := t.s[start:end]; form.IsNormalString(segment) {
			w.keep(start, end)
		} else if normal := normalSegment(form, segment); len(segment) > size && strings.HasPrefix(normal, segment[:size]) {
			w.keep(start, start+size)
			w.put(normal[size:], start+size)
		} else {
			w.put(normal, start)
		}
		start = end
	}
	return w.text()
}

// normalSegment normalises a character with its marks. Package norm would put U+034F after every 30 of
// those, so a longer run is decomposed and ordered here, and only its start is composed.
func normalSegment(form norm.Form, segment string) string {
	const joiner = "\u034f"
	normal := form.String(segment)
	if !strings.Contains(normal, joiner) || strings.HasPrefix(segment, joiner) && strings.Count(normal, joiner) == 1 {
		return normal
	}
	apart := norm.NFD
	if form == norm.NFKC || form == norm.NFKD {
		apart = norm.NFKD
	}
	var runes []rune
	for _, r := range segment {
		runes = append(runes, []rune(apart.String(string(r)))...)
	}
	class := func(r rune) int { return int(apart.PropertiesString(string(r)).CCC()) }
	for start, end := 0, 0; start < len(runes); start = max(end, start+1) {
		for end = start; end < len(runes) && class(runes[end]) != 0; {
			end++
		}
		slices.SortStableFunc(runes[start:end], func(a, b rune) int { return class(a) - class(b) })
	}
	if form == apart {
		return string(runes)
	}
	return compose(runes, class)
}

// compose joins each character of a decomposed text to the last base, unless one between them blocks that.
func compose(runes []rune, class func(rune) int) string {
	out, base := runes[:0], -1
	for _, r := range runes {
		if base >= 0 && (base == len(out)-1 || class(out[len(out)-1]) < class(r)) {
			pair := string([]rune{out[base], r})
			if joined := []rune(norm.NFC.String(pair)); len(joined) == 1 {
				out[base] = joined[0]
				continue
			}
		}
		if class(r) == 0 {
			base = len(out)
		}
		out = append(out, r)
	}
	return string(out)
}

func without(t text, unwanted func(rune) bool) text {
	if !strings.ContainsFunc(t.s, unwanted) {
		return t
	}
	return t.mapRunes(func(out []byte, r rune) []byte {
		if unwanted(r) {
			return out
		}
		return utf8.AppendRune(out, r)
	})
}

func lowercase(t text) text {
	return t.mapRunes(func(out []byte, r rune) []byte {
		if r == 'İ' { // the one letter that becomes two
			return append(out, "i\u0307"...)
		}
		return utf8.AppendRune(out, unicode.ToLower(r))
	})
}

func (c *component) strip(t text) text {
	if c.StripRight {
		t = t.slice(0, len(strings.TrimRightFunc(t.s, unicode.IsSpace)))
	}
	if c.StripLeft {
		t = t.slice(len(t.s)-len(strings.TrimLeftFunc(t.s, unicode.IsSpace)), len(t.s))
	}
	return t
}

func (c *component) bert(t text) text {
	t = t.mapRunes(func(out []byte, r rune) []byte {
		switch {
		case c.CleanText && (r == utf8.RuneError || r != '\t' && r != '\n' && r != '\r' && isControl(r)):
			return out
		case c.CleanText && unicode.IsSpace(r):
			return append(out, ' ')
		case c.SpacesChinese && isChinese(r):
			return append(utf8.AppendRune(append(out, ' '), r), ' ')
		default:
			return utf8.AppendRune(out, r)
		}
	})
	if c.StripAccents == nil && c.Lowercase || c.StripAccents != nil && *c.StripAccents {
		t = without(inForm(norm.NFD, t), isAccent)
	}
	if c.Lowercase {
		t = lowercase(t)
	}
	return t
}

func appendNMT(out []byte, r rune) []byte {
	switch {
	case strings.ContainsRune("\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd", r):
		return append(out, ' ')
	case r > 0 && r < ' ' || r == 0x7f || r == 0x8f || r == 0x9f:
		return out
	default:
		return utf8.AppendRune(out, r)
	}
}

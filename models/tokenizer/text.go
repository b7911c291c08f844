package tokenizer

import "unicode/utf8"

// text is a string that may know where each of its bytes came from.
type text struct {
	s     string
	spans []span // nil if that is not wanted
}

type span struct{ start, end int32 }

func newText(s string, tracked bool) text {
	if !tracked {
		return text{s: s}
	}
	spans := make([]span, len(s))
	for at := 0; at < len(s); {
		_, size := utf8.DecodeRuneInString(s[at:])
		for i := range size {
			spans[at+i] = span{int32(at), int32(at + size)}
		}
		at += size
	}
	return text{s, spans}
}

func (t text) slice(start, end int) text {
	if t.spans == nil {
		return text{s: t.s[start:end]}
	}
	return text{t.s[start:end], t.spans[start:end]}
}

// source returns the bytes of the original that a tracked text covers.
func (t text) source() [2]int {
	if len(t.spans) == 0 {
		return [2]int{}
	}
	return [2]int{int(t.spans[0].start), int(t.spans[len(t.spans)-1].end)}
}

// rewriter makes a new text of an old one.
type rewriter struct {
	old   text
	out   []byte
	spans []span
}

func (t text) rewrite() *rewriter {
	w := &rewriter{old: t, out: make([]byte, 0, len(t.s)+len(t.s)/4+4)}
	if t.spans != nil {
		w.spans = make([]span, 0, cap(w.out))
	}
	return w
}

// cameFrom gives the bytes added since the last call the source of a byte of the old text.
func (w *rewriter) cameFrom(at int) {
	for w.spans != nil && len(w.spans) < len(w.out) {
		w.spans = append(w.spans, w.old.spans[at])
	}
}

func (w *rewriter) put(s string, at int) {
	w.out = append(w.out, s...)
	w.cameFrom(at)
}

func (w *rewriter) keep(start, end int) {
	if w.out = append(w.out, w.old.s[start:end]...); w.spans != nil {
		w.spans = append(w.spans, w.old.spans[start:end]...)
	}
}

func (w *rewriter) text() text { return text{string(w.out), w.spans} }

// mapRunes replaces each character by what a function appends for it.
func (t text) mapRunes(appendFor func(out []byte, r rune) []byte) text {
	w := t.rewrite()
	for at, r := range t.s {
		w.out = appendFor(w.out, r)
		w.cameFrom(at)
	}
	return w.text()
}

// prepend leaves an empty text empty.
func (t text) prepend(prefix string) text {
	if t.s == "" {
		return t
	}
	w := t.rewrite()
	w.put(prefix, 0)
	w.keep(0, len(t.s))
	return w.text()
}

func (t text) replace(p pattern, with string) text {
	var w *rewriter
	done := 0
	p(t.s, func(start, end int) {
		if w == nil {
			w = t.rewrite()
		}
		w.keep(done, start)
		w.put(with, max(end-1, 0))
		done = end
	})
	if w == nil {
		return t
	}
	w.keep(done, len(t.s))
	return w.text()
}

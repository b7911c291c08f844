package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/rangetable"
)

// The library that trained the models has tables of several old releases of Unicode. To it, later
// characters are of no class, and a few have the class that they had then.
var unicode8, unicode9 = rangetable.Assigned("8.0.0"), rangetable.Assigned("9.0.0")

func inUnicode9(r rune) bool { return r < utf8.RuneSelf || unicode.Is(unicode9, r) }

// was reports whether a character was in a class, given those that have since joined or left it.
func was(r rune, class, release *unicode.RangeTable, changed string) bool {
	return unicode.Is(release, r) && unicode.Is(class, r) != strings.ContainsRune(changed, r)
}

func isControl(r rune) bool {
	return unicode.IsControl(r) || r >= utf8.RuneSelf && (unicode.Is(unicode.Co, r) || unicode.Is(unicode.Cf, r) && unicode.Is(unicode8, r))
}

func isAccent(r rune) bool {
	return r >= '\u0300' && was(r, unicode.Mn, unicode8, "\u1734\u1885\u1886\ua9bd\U000111c9")
}
func isMark(r rune) bool {
	return r >= '\u0300' && was(r, unicode.M, unicode9, "\u1cf2\u1cf3\U000111c9")
}

func isPunctuation(r rune) bool {
	if r < utf8.RuneSelf {
		return unicode.IsPunct(r) || unicode.IsSymbol(r)
	}
	return was(r, unicode.P, unicode8, "\u166d\U000111c9")
}

func isWord(r rune) bool {
	return unicode.In(r, unicode.L, unicode.Nd, unicode.M, unicode.Pc, unicode.Nl, unicode.Other_Alphabetic, unicode.Join_Control)
}

var chinese = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4dbf, Stride: 1}, {Lo: 0x4e00, Hi: 0x9fff, Stride: 1}, {Lo: 0xf900, Hi: 0xfaff, Stride: 1}},
	R32: []unicode.Range32{{Lo: 0x20000, Hi: 0x2a6df, Stride: 1}, {Lo: 0x2a700, Hi: 0x2b81f, Stride: 1}, {Lo: 0x2b920, Hi: 0x2ceaf, Stride: 1}, {Lo: 0x2f800, Hi: 0x2fa1f, Stride: 1}},
}

func isChinese(r rune) bool { return r >= 0x3400 && unicode.Is(chinese, r) }

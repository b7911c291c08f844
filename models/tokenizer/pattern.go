package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// pattern reports each match in a string, in order. An empty string has none.
type pattern func(s string, found func(start, end int))

type patternFile struct{ String, Regex *string }

func (f *patternFile) compile() (pattern, error) {
	switch {
	case f != nil && f.String != nil:
		return literal(*f.String), nil
	case f != nil && f.Regex != nil:
		return regular(*f.Regex)
	default:
		return nil, errors.New("a pattern is missing")
	}
}

func literal(wanted string) pattern {
	return func(s string, found func(start, end int)) {
		for at := 0; wanted != ""; at += len(wanted) {
			next := strings.Index(s[at:], wanted)
			if next < 0 {
				return
			}
			at += next
			found(at, at+len(wanted))
		}
	}
}

// characters matches each character that passes a test, on its own.
func characters(test func(rune) bool) pattern {
	return func(s string, found func(start, end int)) {
		for at, r := range s {
			if test(r) {
				found(at, at+utf8.RuneLen(r))
			}
		}
	}
}

// longestMatch stops an expression that backtracks without end.
const longestMatch = 10 * time.Second

func regular(expression string) (pattern, error) {
	translated, err := translate(expression)
	var re *regexp2.Regexp
	if err == nil {
		re, err = regexp2.Compile(translated, regexp2.Multiline, regexp2.OptionMaxBacktrackingStackSize(1<<26))
	}
	if err != nil {
		return nil, fmt.Errorf("the regular expression %q: %w", expression, err)
	}
	re.MatchTimeout = longestMatch
	return func(s string, found func(start, end int)) {
		if s == "" {
			return
		}
		runes, at, position := []rune(s), 0, 0
		byteOf := func(index int) int {
			for ; position < index; position++ {
				at += utf8.RuneLen(runes[position])
			}
			return at
		}
		var spans []int // reported afterwards, since the steps that follow would count against the timeout
		err := re.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
			start, length, _ := m.GroupRange(0)
			if length > 0 || len(spans) == 0 || start != position { // Oniguruma skips an empty match where one has ended
				spans = append(spans, byteOf(start), byteOf(start+length))
			}
			return true
		})
		if err != nil { // its message repeats the text
			panic(failure{fmt.Errorf("the regular expression %q takes too long on this text", expression)})
		}
		for i := 0; i < len(spans); i += 2 {
			found(spans[i], spans[i+1])
		}
	}, nil
}

// translate writes an expression of Oniguruma in the syntax of regexp2. They differ in classes
// within classes, and in possessive quantifiers.
func translate(expression string) (string, error) {
	var out string
	var groups []int
	atom, depth := 0, 0 // where the last atom starts in out; how many classes are open
	for rest := expression; rest != ""; {
		piece := nextPiece(rest)
		rest = rest[len(piece):]
		switch {
		case piece == `\h` || piece == `\H` || piece == `\X` || piece == `\R` || piece == `\K` || piece == "(" && strings.HasPrefix(rest, "?m"):
			return "", fmt.Errorf("%s is not supported", piece)
		case depth > 0 && (piece == "[" && strings.IndexAny(rest, "^:") == 0 || piece == "&" && strings.HasPrefix(rest, "&")):
			return "", errors.New("a class within a class may only add characters")
		case piece == "[":
			if depth++; depth > 1 {
				continue
			}
			atom = len(out)
		case piece == "]" && depth > 0:
			if depth--; depth > 0 {
				continue
			}
		case depth > 0:
		case piece == "(":
			groups = append(groups, len(out))
		case piece == ")" && len(groups) > 0:
			atom, groups = groups[len(groups)-1], groups[:len(groups)-1]
		case piece == "?" || piece == "*" || piece == "+":
			if strings.HasPrefix(rest, "+") {
				out, piece, rest = out[:atom]+"(?>"+out[atom:], piece+")", rest[1:]
			}
		case len(piece) > 1 && piece[0] == '{':
			if strings.HasPrefix(rest, "+") { // after an interval it repeats
				out, piece = out[:atom]+"(?:"+out[atom:], piece+")"
			}
		default:
			atom = len(out)
		}
		out += piece
	}
	return out, nil
}

// nextPiece returns the first escape, interval or character.
func nextPiece(s string) string {
	braced := strings.HasPrefix(s, `\p{`) || strings.HasPrefix(s, `\P{`) || strings.HasPrefix(s, `\x{`)
	if end := strings.IndexByte(s, '}'); end > 1 && (braced || s[0] == '{' && strings.Trim(s[1:end], "0123456789,") == "") {
		return s[:end+1]
	}
	escaped := 0
	if s[0] == '\\' {
		escaped = 1
	}
	_, size := utf8.DecodeRuneInString(s[escaped:])
	return s[:escaped+size]
}

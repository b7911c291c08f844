package ptx

import (
	"fmt"
	"strconv"
	"strings"
	"text/scanner"
	"unicode"
)

type token struct {
	text string
	line int
}

// tokens is a position in a text. Its methods panic with an *Error, which Parse returns.
type tokens struct {
	list []token
	at   int
}

// scan splits a text into words and marks. An opcode with its modifiers is one word, as is a label
// with its colon.
func scan(text string) tokens {
	var s scanner.Scanner
	s.Init(strings.NewReader(text))
	s.Mode = scanner.ScanIdents | scanner.ScanStrings | scanner.ScanComments | scanner.SkipComments
	s.IsIdentRune = func(r rune, _ int) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("_$%.:", r)
	}
	s.Error = func(s *scanner.Scanner, problem string) { panic(&Error{Line: s.Pos().Line, Problem: problem}) }
	var t tokens
	for s.Scan() != scanner.EOF {
		t.list = append(t.list, token{s.TokenText(), s.Line})
	}
	return t
}

// line is that of the token last taken.
func (t *tokens) line() int {
	if t.at == 0 {
		return 1
	}
	return t.list[t.at-1].line
}

func (t *tokens) fail(format string, args ...any) {
	panic(&Error{Line: t.line(), Problem: fmt.Sprintf(format, args...)})
}

func (t *tokens) done() bool { return t.at == len(t.list) }

func (t *tokens) peek() string {
	if t.done() {
		t.fail("the text ends too soon")
	}
	return t.list[t.at].text
}

func (t *tokens) next() string {
	text := t.peek()
	t.at++
	return text
}

func (t *tokens) accept(text string) bool {
	found := t.peek() == text
	if found {
		t.at++
	}
	return found
}

func (t *tokens) expect(text string) {
	if got := t.next(); got != text {
		t.fail("expected %q, found %q", text, got)
	}
}

// each reads items that commas separate, and the mark that ends them.
func (t *tokens) each(end string, item func()) {
	for first := true; !t.accept(end); first = false {
		if !first {
			t.expect(",")
		}
		item()
	}
}

func (t *tokens) skipLine() {
	for line := t.line(); !t.done() && t.list[t.at].line == line; {
		t.at++
	}
}

// skipBlock moves past the brace that closes the one just taken.
func (t *tokens) skipBlock() {
	for depth := 1; depth > 0; {
		switch t.next() {
		case "{":
			depth++
		case "}":
			depth--
		}
	}
}

func (t *tokens) number() Operand {
	negative := t.accept("-")
	text := strings.ToLower(t.next())
	kind, digits, base := Integer, strings.TrimSuffix(text, "u"), 0
	if !negative && strings.HasPrefix(text, "0f") {
		kind, digits, base = Single, text[2:], 16
	} else if !negative && strings.HasPrefix(text, "0d") {
		kind, digits, base = Double, text[2:], 16
	}
	bits, err := strconv.ParseUint(digits, base, 64)
	if err != nil {
		t.fail("%q is not a number that the simulator reads", text)
	}
	if negative {
		bits = -bits
	}
	return Operand{Kind: kind, Bits: bits}
}

func (t *tokens) integer() int { return int(t.number().Bits) }

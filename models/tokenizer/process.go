package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// processor cuts encoded texts to a length, and joins them with special tokens.
type processor struct {
	templates        [2][]slot // for one text, and for two; nil for no special tokens
	trims, addsSpace bool      // offsets leave out spaces; but for one that was added in front
}

// slot is a place in a template.
type slot struct {
	specialToken
	text, typeID int // text is noValue for special tokens
}

type specialToken struct {
	IDs    []int
	Tokens []string
}

type templatePiece struct{ SpecialToken, Sequence *templateName }

type templateName struct {
	ID     string
	TypeID int `json:"type_id"`
}

func (c *component) processor() (p processor, err error) {
	if c == nil {
		return p, nil
	}
	p.trims, p.addsSpace = c.TrimOffsets, unlessFalse(c.AddPrefixSpace)
	switch c.Type {
	case "Sequence":
		parts, err := buildAll(c.Processors, (*component).processor)
		for _, part := range parts {
			if part.trims {
				p.trims, p.addsSpace = true, part.addsSpace
			}
			if part.templates[0] != nil && p.templates[0] != nil {
				return p, errors.New("two post-processors that add tokens are not supported")
			} else if part.templates[0] != nil {
				p.templates = part.templates
			}
		}
		return p, err
	case "ByteLevel":
		return p, nil
	case "BertProcessing", "RobertaProcessing":
		cls, clsErr := namedSlot(c.Cls)
		sep, sepErr := namedSlot(c.Sep)
		p.templates[0] = []slot{cls, {}, sep}
		p.templates[1] = []slot{cls, {}, sep, {text: 1, typeID: 1}, {sep.specialToken, noValue, 1}}
		if c.Type == "RobertaProcessing" {
			p.templates[1] = []slot{cls, {}, sep, sep, {text: 1}, sep}
		}
		return p, cmp.Or(clsErr, sepErr)
	case "TemplateProcessing":
		for i := 0; err == nil && i < len(p.templates); i++ {
			p.templates[i], err = c.template([][]templatePiece{c.Single, c.Pair}[i], []string{"A", "B"}[:i+1])
		}
		return p, err
	default:
		return p, c.unknown("post-processor")
	}
}

func namedSlot(pair [2]json.RawMessage) (slot, error) {
	s := slot{specialToken{[]int{0}, []string{""}}, noValue, 0}
	if err := cmp.Or(json.Unmarshal(pair[0], &s.Tokens[0]), json.Unmarshal(pair[1], &s.IDs[0])); err != nil {
		return s, fmt.Errorf("the post-processor's cls or sep: %w", err)
	}
	return s, nil
}

func (c *component) template(pieces []templatePiece, texts []string) (slots []slot, err error) {
	for _, piece := range pieces {
		name := cmp.Or(piece.Sequence, piece.SpecialToken, &templateName{})
		s := slot{c.SpecialTokens[name.ID], noValue, name.TypeID}
		if piece.Sequence != nil {
			s = slot{text: slices.Index(texts, name.ID), typeID: name.TypeID}
		}
		if s.text == noValue && (s.IDs == nil || len(s.IDs) != len(s.Tokens)) {
			return nil, fmt.Errorf("the post-processor's template has %q, which it does not define", name.ID)
		}
		slots = append(slots, s)
	}
	return slots, nil
}

func (p *processor) join(parts []Encoding, options Options) (all Encoding, err error) {
	slots := p.templates[len(parts)-1]
	if slots == nil {
		slots = []slot{{}, {text: 1, typeID: 1}}[:len(parts)]
	}
	room := options.MaxLength
	if options.Bare {
		slots = slices.DeleteFunc(slices.Clone(slots), func(s slot) bool { return s.text == noValue })
	}
	for _, s := range slots {
		room -= len(s.IDs)
	}
	if options.MaxLength != 0 && room < len(parts) {
		return all, fmt.Errorf("a length of %d leaves no room beside the special tokens", options.MaxLength)
	}
	all.Truncated = options.MaxLength != 0 && truncate(parts, room)
	for i := range parts {
		p.trim(&parts[i])
	}
	for _, s := range slots {
		part := Encoding{IDs: s.IDs, Tokens: s.Tokens, Offsets: make([][2]int, len(s.IDs))}
		if s.text != noValue {
			part = parts[s.text]
		}
		all.IDs, all.TypeIDs = append(all.IDs, part.IDs...), append(all.TypeIDs, slices.Repeat([]int{s.typeID}, len(part.IDs))...)
		if options.Details {
			all.Tokens, all.Offsets = append(all.Tokens, part.Tokens[:len(part.IDs)]...), append(all.Offsets, part.Offsets[:len(part.IDs)]...)
		}
	}
	return all, nil
}

// truncate shortens the ids of the longer text first. Of two long ones, the longer keeps any odd id.
func truncate(parts []Encoding, room int) bool {
	short, long := &Encoding{}, &parts[len(parts)-1]
	if len(parts) == 2 {
		if short = &parts[0]; len(short.IDs) > len(long.IDs) {
			short, long = long, short
		}
	}
	if len(short.IDs)+len(long.IDs) <= room {
		return false
	}
	short.IDs = short.IDs[:min(len(short.IDs), room/2)]
	long.IDs = long.IDs[:room-len(short.IDs)]
	return true
}

func (p *processor) trim(e *Encoding) {
	isSpace := func(r rune) bool { return r == byteLetters[' '] || unicode.IsSpace(r) }
	for i := 0; p.trims && i < len(e.Tokens); i++ {
		token, offsets := e.Tokens[i], &e.Offsets[i]
		width := func(spaces string) int { return len(spaces) - strings.Count(spaces, "Ġ")*(utf8.RuneLen('Ġ')-1) }
		leading := width(token[:len(token)-len(strings.TrimLeftFunc(token, isSpace))])
		if p.addsSpace && leading == 1 && (i == 0 || offsets[0] == 0) {
			leading = 0
		}
		offsets[0] = min(offsets[0]+leading, offsets[1])
		if trailing := width(token[len(strings.TrimRightFunc(token, isSpace)):]); trailing <= offsets[1] {
			offsets[1] = max(offsets[1]-trailing, offsets[0])
		}
	}
}

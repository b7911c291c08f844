package tokenizer

import (
	"cmp"
	"container/heap"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// bpe merges neighbouring tokens, in the order in which the merges were learned.
type bpe struct {
	*vocabulary
	merges                    map[[2]int32]merge
	bytes                     [256]int
	unknown                   *string
	prefix, suffix            string
	fuseUnknown, ignoreMerges bool
}

type merge struct{ rank, id int32 }

func newBPE(f *modelFile, v *vocabulary) (*bpe, error) {
	if f.Dropout > 0 {
		return nil, errors.New("a BPE with dropout is not supported")
	}
	m := &bpe{
		vocabulary: v, merges: make(map[[2]int32]merge, len(f.Merges)), bytes: v.byteIDs(f.ByteFallback), unknown: f.Unknown,
		prefix: *cmp.Or(f.Prefix, new("")), suffix: f.Suffix, fuseUnknown: f.FuseUnknown, ignoreMerges: f.IgnoreMerges,
	}
	for rank, raw := range f.Merges {
		var line string
		var pair []string
		if json.Unmarshal(raw, &line) == nil {
			pair = strings.Split(line, " ")
		} else if err := json.Unmarshal(raw, &pair); err != nil {
			return nil, fmt.Errorf("merge %d: %w", rank, err)
		}
		if strings.HasPrefix(line, "#version") {
			continue
		}
		if len(pair) != 2 || len(pair[1]) < len(m.prefix) {
			return nil, fmt.Errorf("merge %d is not two tokens", rank)
		}
		var ids [3]int32
		for i, name := range append(pair, pair[0]+pair[1][len(m.prefix):]) {
			id, known := v.ids[name]
			if ids[i] = int32(id); !known {
				return nil, fmt.Errorf("merge %d needs the token %q, which the vocabulary lacks", rank, name)
			}
		}
		m.merges[[2]int32(ids[:2])] = merge{int32(rank), ids[2]}
	}
	return m, nil
}

func (m *bpe) tokenize(tokens []token, word string, work *scratch) []token {
	const longestKept, mostKept = 64, 1 << 15
	if id, known := m.ids[word]; m.ignoreMerges && known {
		return append(tokens, token{id, 0, len(word)})
	}
	if seen, known := work.words[word]; known {
		return append(tokens, seen...)
	}
	before := len(tokens)
	tokens = m.merged(tokens[:before], m.letters(word, work.symbols[:0]), work)
	if len(word) <= longestKept {
		if len(work.words) == mostKept {
			clear(work.words)
		}
		work.words[strings.Clone(word)] = slices.Clone(tokens[before:])
	}
	return tokens
}

// symbol is a token in a list that merges shorten.
type symbol struct {
	token
	previous, next int
}

func (m *bpe) letters(word string, symbols []symbol) []symbol {
	add := func(t token) { symbols = append(symbols, symbol{t, len(symbols) - 1, len(symbols) + 1}) }
	var unknown token // it waits, in case more follows
	flush := func() {
		if unknown.end > 0 {
			add(unknown)
		}
		unknown = token{}
	}
	for start, r := range word {
		end := start + utf8.RuneLen(r)
		name := word[start:end]
		if start > 0 {
			name = m.prefix + name
		}
		if end == len(word) {
			name += m.suffix
		}
		switch id, known := m.ids[name]; {
		case known:
			flush()
			add(token{id, start, end})
		case spells(&m.bytes, name):
			for i := range len(name) {
				add(token{m.bytes[name[i]], start, end})
			}
		case m.unknown == nil:
		case m.fuseUnknown && unknown.end > 0:
			unknown.end = end
		default:
			flush()
			unknown = token{m.mustID(*m.unknown), start, end}
		}
	}
	flush()
	return symbols
}

// merged applies the best merge, and of equals the first, until none is left.
func (m *bpe) merged(tokens []token, symbols []symbol, work *scratch) []token {
	queue := &work.queue
	mergeAt := func(at int) (found merge, known bool) {
		if at >= 0 && symbols[at].id != noValue && symbols[at].next < len(symbols) {
			found, known = m.merges[[2]int32{int32(symbols[at].id), int32(symbols[symbols[at].next].id)}]
		}
		return found, known
	}
	offer := func(at int) {
		if found, known := mergeAt(at); known {
			*queue = append(*queue, candidate{found, at})
			heap.Fix(queue, len(*queue)-1)
		}
	}
	for at := range symbols {
		offer(at)
	}
	for len(*queue) > 0 {
		best := (*queue)[0]
		heap.Pop(queue)
		if now, known := mergeAt(best.at); !known || now.id != best.id {
			continue
		}
		left := &symbols[best.at]
		right := &symbols[left.next]
		left.id, left.end, left.next, right.id = int(best.id), right.end, right.next, noValue
		if left.next < len(symbols) {
			symbols[left.next].previous = best.at
		}
		offer(left.previous)
		offer(best.at)
	}
	for at := 0; at < len(symbols); at = symbols[at].next {
		tokens = append(tokens, symbols[at].token)
	}
	work.symbols = symbols
	return tokens
}

type candidate struct {
	merge
	at int
}

// mergeQueue is a heap whose items are added and read directly, so that none is boxed.
type mergeQueue []candidate

func (q *mergeQueue) Len() int      { return len(*q) }
func (q *mergeQueue) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *mergeQueue) Push(x any)    { *q = append(*q, x.(candidate)) }

func (q *mergeQueue) Less(i, j int) bool {
	a, b := &(*q)[i], &(*q)[j]
	return a.rank < b.rank || a.rank == b.rank && a.at < b.at
}

func (q *mergeQueue) Pop() any {
	*q = (*q)[:len(*q)-1]
	return nil
}

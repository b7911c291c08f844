package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// unigram takes the sequence of tokens whose scores have the highest sum.
type unigram struct {
	*vocabulary
	trie         *trie
	scores       []float64
	bytes        [256]int
	unknownScore float64
}

func newUnigram(f *modelFile, v *vocabulary) (*unigram, error) {
	const unknownPenalty = 10
	var entries [][2]any
	if err := json.Unmarshal(f.Vocab, &entries); err != nil {
		return nil, fmt.Errorf("the vocabulary: %w", err)
	}
	if f.UnknownID != nil {
		v.verbatim = *f.UnknownID
	}
	if len(entries) == 0 || v.verbatim < noValue || v.verbatim >= len(entries) {
		return nil, errors.New("the vocabulary is empty, or lacks its unk_id")
	}
	m := &unigram{vocabulary: v, scores: make([]float64, len(entries))}
	v.ids, v.names, v.size = make(map[string]int, len(entries)), make(map[int]string, len(entries)), len(entries)
	for id, entry := range entries {
		name, named := entry[0].(string)
		score, scored := entry[1].(float64)
		if !named || !scored {
			return nil, fmt.Errorf("entry %d of the vocabulary is not a token and its score", id)
		}
		v.ids[name], v.names[id], m.scores[id] = id, name, score
	}
	m.trie, m.bytes, m.unknownScore = newTrie(v.ids), v.byteIDs(f.ByteFallback), slices.Min(m.scores)-unknownPenalty
	return m, nil
}

// step is the last token of the best way to some byte of a word.
type step struct {
	score      float64
	id, length int32
}

func (m *unigram) tokenize(tokens []token, word string, work *scratch) []token {
	work.steps = append(work.steps[:0], make([]step, len(word)+1)...)
	best := work.steps
	for start, r := range word {
		size, covered := utf8.RuneLen(r), false
		offer := func(length, id int, score float64) {
			if to, total := &best[start+length], best[start].score+score; to.length == 0 || total > to.score {
				*to = step{total, int32(id), int32(length)}
			}
		}
		m.trie.prefixes(word[start:], func(length, id int) {
			offer(length, id, m.scores[id])
			covered = covered || length == size
		})
		if !covered {
			offer(size, m.verbatim, m.unknownScore)
		}
	}
	before := len(tokens)
	for end := len(word); end > 0; {
		id, start := int(best[end].id), end-int(best[end].length)
		if id != m.verbatim {
			tokens, end = append(tokens, token{id, start, end}), start
			continue
		}
		for start > 0 && int(best[start].id) == id {
			start -= int(best[start].length)
		}
		tokens, end = m.appendUnknown(tokens, word, start, end), start
	}
	slices.Reverse(tokens[before:])
	return tokens
}

// appendUnknown adds a run of unknown characters, last token first.
func (m *unigram) appendUnknown(tokens []token, word string, start, end int) []token {
	id, known := m.ids[word[start:end]]
	switch {
	case known:
		return append(tokens, token{id, start, end})
	case m.verbatim == noValue:
		panic(failure{fmt.Errorf("the vocabulary has no token for %q, and no unk_id", word[start:end])})
	case !spells(&m.bytes, word[start:end]):
		return append(tokens, token{m.verbatim, start, end})
	}
	for at := end - 1; at >= start; at-- {
		tokens = append(tokens, token{m.bytes[word[at]], start, end})
	}
	return tokens
}

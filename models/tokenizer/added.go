package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is found in the text before any model sees it.
type addedToken struct {
	Content                             string
	Lstrip, Rstrip, Normalized, Special bool
	SingleWord                          bool `json:"single_word"`
	id                                  int
}

type addedTokens struct {
	ids             map[string]int
	names           map[int]string
	special         map[int]bool
	raw, normalized finder // for the text before and after it is normalised
}

type finder struct {
	*trie  // of positions in tokens
	tokens []addedToken
}

// addTokens numbers the tokens as Hugging Face does, which does not read their ids from the file.
func (t *Tokenizer) addTokens(tokens []addedToken) (err error) {
	defer catch(&err)
	t.added = addedTokens{ids: map[string]int{}, names: map[int]string{}, special: map[int]bool{}}
	raw, normalized, next := map[string]int{}, map[string]int{}, t.vocabulary.size
	for i := range tokens {
		token := &tokens[i]
		if token.Content == "" {
			continue
		}
		var known bool
		if token.id, known = t.ID(token.Content); !known {
			token.id = next
		}
		next = max(next, token.id+1)
		spelling, spellings := token.Content, raw
		if token.Normalized {
			spelling, spellings = t.normalize(text{s: spelling}).s, normalized
		}
		t.added.ids[token.Content], t.added.names[token.id], t.added.special[token.id], spellings[spelling] = token.id, spelling, token.Special, i
	}
	t.added.raw, t.added.normalized = finder{newTrie(raw), tokens}, finder{newTrie(normalized), tokens}
	return nil
}

// split cuts a text into added tokens, the longest where several start together, and what lies between them.
func (f finder) split(t text, added func(id int, piece text), plain func(text)) {
	done := 0
	for at := 0; at < len(t.s) && f.nodes[0].count > 0; {
		var token *addedToken
		start, end := at, at+1
		f.prefixes(t.s[at:], func(length, index int) { token, end = &f.tokens[index], start+length })
		if at = end; token == nil || token.SingleWord && touchesWord(t.s[:start], t.s[end:]) {
			continue
		}
		if token.Lstrip {
			start = done + len(strings.TrimRightFunc(t.s[done:max(start, done)], unicode.IsSpace))
		}
		if token.Rstrip {
			end = len(t.s) - len(strings.TrimLeftFunc(t.s[end:], unicode.IsSpace))
		}
		if done < start {
			plain(t.slice(done, start))
		}
		if done = end; start < end {
			added(token.id, t.slice(start, end))
		}
	}
	if done < len(t.s) {
		plain(t.slice(done, len(t.s)))
	}
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return isWord(last) || isWord(next)
}

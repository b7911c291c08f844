package tokenizer

import (
	"bytes"
	"maps"
	"slices"
)

// trie finds the strings that a text starts with. The children of a node lie side by side.
type trie struct {
	labels []byte
	nodes  []trieNode
}

type trieNode struct{ first, count, value int32 }

const noValue = -1

func newTrie(values map[string]int) *trie {
	type pending struct {
		keys  []string
		depth int
	}
	t := &trie{labels: []byte{0}}
	for queue := []pending{{keys: slices.Sorted(maps.Keys(values))}}; len(queue) > 0; queue = queue[1:] {
		keys, depth := queue[0].keys, queue[0].depth
		node := trieNode{first: int32(len(t.labels)), value: noValue}
		if len(keys) > 0 && len(keys[0]) == depth {
			node.value, keys = int32(values[keys[0]]), keys[1:]
		}
		for ; len(keys) > 0; node.count++ {
			same := 1
			for same < len(keys) && keys[same][depth] == keys[0][depth] {
				same++
			}
			t.labels, queue, keys = append(t.labels, keys[0][depth]), append(queue, pending{keys[:same], depth + 1}), keys[same:]
		}
		t.nodes = append(t.nodes, node)
	}
	return t
}

// prefixes reports the length and value of each string that s starts with, shortest first.
func (t *trie) prefixes(s string, found func(length, value int)) {
	node := t.nodes[0]
	for i := range len(s) {
		child := bytes.IndexByte(t.labels[node.first:node.first+node.count], s[i])
		if child < 0 {
			return
		}
		if node = t.nodes[int(node.first)+child]; node.value != noValue {
			found(i+1, int(node.value))
		}
	}
}

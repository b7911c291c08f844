package tokenizer

import (
	"slices"
	"strings"
	"testing"
)

const letters = `"model": {"vocab": {"a": 0, "b": 1, "ab": 2, "\ufffd": 3}, "merges": ["a b"]}`

func TestWhatIsNotUnderstoodIsAnError(t *testing.T) {
	for file, want := range map[string]string{
		`[]`: "not a tokenizer.json",
		`{}`: "no model",
		`{"model": {"type": "Morfessor", "vocab": {}}}`:                                                                  `"Morfessor" is not supported`,
		`{"model": {"vocab": {"a": 0}, "merges": ["a a"]}}`:                                                              `needs the token "aa"`,
		`{"model": {"vocab": {}, "merges": [], "dropout": 0.1}}`:                                                         "dropout",
		`{"model": {"vocab": [["a", 0]], "unk_id": 1}}`:                                                                  "unk_id",
		`{"normalizer": {"type": "Sequence", "normalizers": [{"type": "Rot13"}]}, ` + letters + `}`:                      `normalizer "Rot13"`,
		`{"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////wAAAAA="}, ` + letters + `}`:               "damaged",
		`{"pre_tokenizer": {"type": "UnicodeScripts"}, ` + letters + `}`:                                                 `pre-tokenizer "UnicodeScripts"`,
		`{"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a&&b]"}}, ` + letters + `}`:                          "class within a class",
		`{"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}]}, ` + letters + `}`: `has "x"`,
		`{"decoder": {"type": "Morse"}, ` + letters + `}`:                                                                `decoder "Morse"`,
	} {
		if _, err := Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
	words := must(Parse([]byte(`{"model": {"vocab": {"a": 0}, "unk_token": "?"}}`)))
	if _, err := words.Encode("b", Options{}); err == nil || !strings.Contains(err.Error(), `needs the token "?"`) {
		t.Errorf("got %v", err)
	}
}

func TestOffsetsCountBytes(t *testing.T) {
	got := must(must(Parse([]byte("{"+letters+"}"))).Encode("\ufffdab\xffa", Options{Details: true}))
	if !slices.Equal(got.IDs, []int{3, 2, 3, 0}) || !slices.Equal(got.Offsets, [][2]int{{0, 3}, {3, 5}, {5, 6}, {6, 7}}) {
		t.Errorf("got %+v", got)
	}
}

func TestAStreamHoldsBackHalfACharacter(t *testing.T) {
	bytes := must(Parse([]byte(`{"model": {"vocab": {"Ã": 0, "©": 1, "Ġ": 2}}, "decoder": {"type": "ByteLevel"}}`)))
	stream := must(bytes.NewStream(2))
	got := []string{must(stream.Next(0)), must(stream.Next(1)), must(stream.Next(0)), must(stream.Flush())}
	if want := []string{"", "é", "", "\ufffd"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

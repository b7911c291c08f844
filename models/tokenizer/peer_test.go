package tokenizer

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var peerCases = flag.String("cases", "testdata", "a folder that python -m models.checks.tokenizer_cases wrote")

// peerCase is what Python's tokenizers made of a text.
type peerCase struct {
	Text, Decoded string
	Pair          *string
	MaxLength     int
	IDs, TypeIDs  []int
	Tokens        []string
	Offsets       [][2]int
}

type peerFile struct {
	Tokenizer json.RawMessage
	Cases     []peerCase
}

func eachPeerFile[T interface {
	testing.TB
	Run(string, func(T)) bool
}](t T, test func(T, *Tokenizer, []peerCase),
) {
	paths, _ := filepath.Glob(filepath.Join(*peerCases, "*.json"))
	if len(paths) == 0 {
		t.Fatalf("%s has no cases", *peerCases)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".json"), func(t T) {
			var file peerFile
			if err := json.Unmarshal(must(os.ReadFile(path)), &file); err != nil {
				t.Fatal(err)
			}
			test(t, must(Parse(file.Tokenizer)), file.Cases)
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (c peerCase) encode(tokenizer *Tokenizer, details bool) Encoding {
	options := Options{MaxLength: c.MaxLength, Details: details}
	if c.Pair != nil {
		return must(tokenizer.EncodePair(c.Text, *c.Pair, options))
	}
	return must(tokenizer.Encode(c.Text, options))
}

func (c peerCase) check(tokenizer *Tokenizer) error {
	got := c.encode(tokenizer, true)
	switch decoded := must(tokenizer.Decode(c.IDs)); {
	case !slices.Equal(got.IDs, c.IDs) || !slices.Equal(c.encode(tokenizer, false).IDs, c.IDs) || !slices.Equal(got.Tokens, c.Tokens):
		return fmt.Errorf("got %+q %v, want %+q %v", got.Tokens, got.IDs, c.Tokens, c.IDs)
	case !slices.Equal(got.TypeIDs, c.TypeIDs):
		return fmt.Errorf("got types %v, want %v", got.TypeIDs, c.TypeIDs)
	case len(c.Offsets) > 0 && !reflect.DeepEqual(got.Offsets, c.Offsets):
		return fmt.Errorf("got offsets %v, want %v for %+q", got.Offsets, c.Offsets, c.Tokens)
	case decoded != c.Decoded:
		return fmt.Errorf("decoded %+q, want %+q", decoded, c.Decoded)
	}
	if got.Truncated && strings.Contains(c.Decoded, "\ufffd") {
		return nil // a character cut short spoils its whole run of bytes, of which a stream has given the start
	}
	stream, streamed := must(tokenizer.NewStream()), ""
	for _, id := range c.IDs {
		streamed += must(stream.Next(id))
	}
	if streamed += must(stream.Flush()); streamed != c.Decoded {
		return fmt.Errorf("streamed %+q, want %+q", streamed, c.Decoded)
	}
	return nil
}

func TestResultsAreThoseOfPython(t *testing.T) {
	eachPeerFile(t, func(t *testing.T, tokenizer *Tokenizer, cases []peerCase) {
		failures := 0
		for _, c := range cases {
			if err := c.check(tokenizer); err != nil {
				if failures++; failures <= 3 {
					t.Errorf("%+.200q: %.600v", c.Text, err)
				}
			}
		}
		if failures > 0 {
			t.Errorf("%d of %d cases differ", failures, len(cases))
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	eachPeerFile(b, func(b *testing.B, tokenizer *Tokenizer, cases []peerCase) {
		var all strings.Builder
		for _, c := range cases {
			all.WriteString(c.Text)
		}
		unbroken := strings.Repeat("thequickbrownfox", 1<<16)
		for name, text := range map[string]string{"cases": all.String(), "unbroken-100kB": unbroken[:100_000], "unbroken-1MB": unbroken} {
			b.Run(name, func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					must(tokenizer.Encode(text, Options{}))
				}
			})
		}
	})
}

package command

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/cmd/internal/feed"
	"github.com/kiln/kiln/inspect"
	"github.com/kiln/kiln/models/text"
	"github.com/kiln/kiln/models/tokenizer"
)

func embedCommand() *cobra.Command {
	var load loadFlags
	cmd := &cobra.Command{
		Use:     "embed MODEL [TEXT...]",
		Short:   "Print a vector for each text, or each line of stdin",
		Example: `  kiln embed hf://Xenova/all-MiniLM-L6-v2 "a sentence" "another"`,
		Args:    takes("a model", 1, math.MaxInt),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			folder, err := openFolder(cmd, args[0])
			if err = errors.Join(err, load.openDevice()); err != nil {
				return err
			}
			embedder, err := text.NewEmbedder(folder, load.options()...)
			if err != nil {
				return err
			}
			defer embedder.Close()
			return eachText(cmd, args[1:], func(texts []string, emit func(any) error) error {
				embeddings, err := embedder.Embed(cmd.Context(), texts...)
				for i := 0; err == nil && i < len(texts); i++ {
					err = emit(struct {
						Embedding []float32 `json:"embedding"`
						Tokens    int       `json:"tokens"`
						Truncated bool      `json:"truncated,omitempty"`
					}{embeddings[i].Vector, embeddings[i].Tokens, embeddings[i].Truncated})
				}
				return err
			})
		}),
	}
	load.register(cmd)
	return cmd
}

func tokenizeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "tokenize MODEL|tokenizer.json [TEXT...]",
		Short:   "Print the tokens of each text, or each line of stdin",
		Example: `  kiln tokenize hf://openai-community/gpt2 "Hello, world"`,
		Args:    takes("a model or a tokenizer.json", 1, math.MaxInt),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			t, err := findTokenizer(cmd, args[0])
			if err != nil {
				return err
			}
			return eachText(cmd, args[1:], func(texts []string, emit func(any) error) (err error) {
				for i := 0; err == nil && i < len(texts); i++ {
					var e tokenizer.Encoding
					if e, err = t.Encode(texts[i], tokenizer.Options{Details: true}); err == nil {
						err = emit(map[string]any{"ids": append([]int{}, e.IDs...), "tokens": append([]string{}, e.Tokens...)})
					}
				}
				return err
			})
		}),
	}
}

func findTokenizer(cmd *cobra.Command, name string) (*tokenizer.Tokenizer, error) {
	if info, err := os.Stat(name); err == nil && !info.IsDir() && !strings.EqualFold(filepath.Ext(name), ".onnx") {
		return tokenizer.Load(name)
	}
	client := hubClient(cmd)
	client.WithoutModel = true
	folder, err := client.Open(cmd.Context(), strings.TrimSuffix(name, "/tokenizer.json"))
	if err != nil {
		return nil, err
	}
	return text.LoadTokenizer(folder)
}

// eachText hands use the arguments or, if there are none, the lines of stdin: as many at a time as are
// waiting, so that a program can also ask line by line. emit writes a line of JSON.
func eachText(cmd *cobra.Command, args []string, use func(texts []string, emit func(any) error) error) error {
	const mostAtOnce = 4096
	out := bufio.NewWriter(cmd.OutOrStdout())
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	answer := func(texts []string) error {
		return errors.Join(use(texts, func(v any) error {
			line.Reset()
			if err := encoder.Encode(v); err != nil {
				return err
			}
			_, err := out.WriteString(inspect.PrintableJSON(line.String()))
			return err
		}), out.Flush())
	}
	if at := slices.IndexFunc(args, func(s string) bool { return !utf8.ValidString(s) }); at >= 0 {
		return fmt.Errorf("text %d is not UTF-8", at+1)
	} else if len(args) > 0 {
		return answer(args)
	}
	lines, failed := readLines(cmd, cmd.InOrStdin(), mostAtOnce)
	done := 0
	for first := range lines {
		texts := []string{first}
		for len(lines) > 0 && len(texts) < mostAtOnce {
			texts = append(texts, <-lines)
		}
		if err := answer(texts); err != nil {
			return fmt.Errorf("after line %d: %w", done, err)
		}
		done += len(texts)
	}
	return failed()
}

// readLines reads some lines ahead. Once they have ended, failed says why, or gives nil.
func readLines(cmd *cobra.Command, r io.Reader, ahead int) (_ <-chan string, failed func() error) {
	lines := make(chan string, ahead)
	var err error
	count := 0
	go func() {
		defer close(lines)
		err = feed.DecodeText(r, func(r io.Reader) error {
			scanner := bufio.NewScanner(r)
			scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
				return bufio.ScanLines(data, atEOF && scanner.Err() == nil) // a line that an error cuts short is none
			})
			for scanner.Buffer(nil, math.MaxInt32); scanner.Scan(); count++ {
				select {
				case lines <- scanner.Text():
				case <-cmd.Context().Done():
					return cmd.Context().Err()
				}
			}
			return scanner.Err()
		})
	}()
	return lines, func() error { return inFile(fmt.Sprintf("stdin, line %d", count+1), err) }
}

package text

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/internal/engine"
	"github.com/kiln/kiln/models/hub"
	"github.com/kiln/kiln/models/tokenizer"
)

// Generator is a decoder-only language model. Any number of goroutines may each have a Chat of it.
type Generator struct {
	decoder   *decoder
	tokenizer *tokenizer.Tokenizer
	settings  settings
}

// NewGenerator loads a language model, as optimum, transformers.js or onnxruntime-genai exports it.
func NewGenerator(folder *hub.Folder, options ...kiln.Option) (*Generator, error) {
	s, settingsErr := readSettings(folder)
	t, err := LoadTokenizer(folder)
	if err = errors.Join(err, settingsErr); err != nil {
		return nil, err
	}
	if end, named := s.specials["eos_token"].(string); named {
		if id, known := t.ID(end); known && (s.ends == nil || s.template != "") { // a chat's turn ends with it
			s.ends = append(s.ends, id)
		}
	}
	file, err := engine.Open(folder.Model, engine.Configure(options))
	if err != nil {
		return nil, err
	}
	adapt(file)
	model, err := kiln.Compile(file, options...)
	if err != nil {
		return nil, engine.InFile(folder.Model, err)
	}
	d, err := newDecoder(model, s)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", folder, err), model.Close())
	}
	return &Generator{d, t, s}, nil
}

// Close frees the model.
func (g *Generator) Close() error { return g.decoder.model.Close() }

// Message is one turn of a chat. Its role is "system", "user" or "assistant".
type Message struct{ Role, Content string }

// Chat is a conversation, with the model's cache of it. It is for one goroutine.
type Chat struct {
	// Sampling starts as the model's files have it.
	Sampling
	// Messages are the turns so far. They may be edited, at the cost of reading them again.
	Messages []Message
	// Cut says that the last text ended at MaxTokens or at the model's length, before the model had finished.
	Cut bool

	generator *Generator
	reader    reader
	sampler   sampler
}

// NewChat starts a conversation.
func (g *Generator) NewChat() *Chat {
	return &Chat{Sampling: g.settings.sampling, generator: g, reader: reader{decoder: g.decoder}}
}

// Close frees the cache.
func (c *Chat) Close() error { return c.reader.close() }

// Reply adds a user's message, and yields the answer piece by piece. An error is the last thing that
// it yields. A model without a chat template takes all the turns as one text to go on with.
func (c *Chat) Reply(ctx context.Context, message string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		turns := append(slices.Clip(c.Messages), Message{"user", message})
		prompt, err := c.generator.settings.render(turns)
		var answer strings.Builder
		if err == nil {
			err = c.generate(ctx, prompt, c.generator.settings.template != "", func(piece string) bool {
				answer.WriteString(piece)
				return yield(piece, nil)
			})
		}
		if err != nil {
			yield("", err)
			return
		}
		c.Messages = slices.Concat(turns, []Message{{"assistant", answer.String()}})
	}
}

// Complete yields what follows a text, with no template and without regard to the Messages.
func (c *Chat) Complete(ctx context.Context, prompt string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := c.generate(ctx, prompt, false, func(piece string) bool { return yield(piece, nil) }); err != nil {
			yield("", err)
		}
	}
}

func (c *Chat) generate(ctx context.Context, prompt string, templated bool, emit func(string) bool) error {
	g := c.generator
	encoding, err := g.tokenizer.Encode(prompt, tokenizer.Options{Bare: templated})
	tokens, room := encoding.IDs, g.settings.context-len(encoding.IDs)
	switch err = cmp.Or(err, c.check()); {
	case err != nil:
		return err
	case len(tokens) == 0:
		return errors.New("the prompt is empty")
	case g.settings.context > 0 && room <= 0:
		return fmt.Errorf("the text has %d tokens, and the model takes %d", len(tokens), g.settings.context)
	case room <= 0 || c.MaxTokens > 0 && c.MaxTokens < room:
		room = c.MaxTokens
	}
	if c.sampler.random == nil || c.sampler.Seed != c.Seed {
		c.sampler.random = rand.New(rand.NewPCG(*cmp.Or(c.Seed, new(rand.Uint64())), 0))
	}
	c.sampler.Sampling, c.Cut = c.Sampling, false
	earlier := tokens
	if templated {
		earlier = nil
	}
	stream, err := g.tokenizer.NewStream(earlier...)
	out, ends := stopper{stops: c.Stop, emit: emit}, slices.Clone(g.settings.ends)
	for _, stop := range c.Stop { // a special token has no text in which to find it
		if id, known := g.tokenizer.ID(stop); known && isSilent(g.tokenizer, id) {
			ends = append(ends, id)
		}
	}
	for count := 0; err == nil; count++ {
		if c.Cut = room > 0 && count == room; c.Cut {
			break
		}
		var id int
		if id, err = c.next(ctx, tokens); err != nil || slices.Contains(ends, id) {
			break
		}
		var piece string
		if piece, err = stream.Next(id); err == nil && !out.write(piece, false) {
			return nil
		}
		tokens = append(tokens, id)
	}
	if err != nil {
		return err
	}
	rest, err := stream.Flush()
	if err == nil {
		out.write(rest, true)
	}
	return err
}

func isSilent(t *tokenizer.Tokenizer, id int) bool {
	text, err := t.Decode([]int{id, id}) // a decoder may strip the first
	return err == nil && text == ""
}

func (c *Chat) next(ctx context.Context, tokens []int) (int, error) {
	scores, err := c.reader.scores(ctx, tokens)
	if err != nil {
		return 0, err
	}
	return c.sampler.choose(scores, tokens)
}

// stopper passes text on up to a stop text, and holds back what may be the start of one.
type stopper struct {
	stops []string
	emit  func(string) bool
	held  string
}

// write reports whether more is wanted.
func (s *stopper) write(piece string, last bool) bool {
	s.held += piece
	stopped := false
	for _, stop := range s.stops {
		if at := strings.Index(s.held, stop); at >= 0 {
			s.held, stopped = s.held[:at], true
		}
	}
	ready := len(s.held)
	for at := range s.held {
		if !stopped && !last && slices.ContainsFunc(s.stops, func(stop string) bool { return strings.HasPrefix(stop, s.held[at:]) }) {
			ready = at
			break
		}
	}
	piece, s.held = s.held[:ready], s.held[ready:]
	return (piece == "" || s.emit(piece)) && !stopped
}

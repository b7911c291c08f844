package command

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"os/signal"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/kiln/kiln/models/text"
)

type generateFlags struct {
	load     loadFlags
	sampling text.Sampling
	system   string
	raw      bool
}

func generateCommand() *cobra.Command {
	var f generateFlags
	cmd := &cobra.Command{
		Use:   "generate MODEL [PROMPT]",
		Short: "Answer a prompt with a language model, or chat with it",
		Long: "Print a language model's answer as it comes. With no prompt, each line of stdin is a turn of a chat.\n" +
			"The defaults of sampling are those of the model's generation_config.json.",
		Example: `  kiln generate FOLDER "Why is the sky blue?" --temperature 0.7 --seed 1`,
		Args:    takes("a model", 1, 2),
		RunE:    action(f.run),
	}
	f.load.register(cmd)
	flags := cmd.Flags()
	flags.Lookup("seed").Usage = "the seed of sampling (default: a new one)"
	flags.Float64Var(&f.sampling.Temperature, "temperature", 0, "the `DEGREE` of chance in each token; 0 takes the likeliest")
	flags.Var(atLeast(0, &f.sampling.TopK), "top-k", "choose among the N likeliest tokens; 0 for all")
	flags.Float64Var(&f.sampling.TopP, "top-p", 0, "choose among the likeliest tokens that have this `SHARE` of the probability")
	flags.Float64Var(&f.sampling.RepetitionPenalty, "repetition-penalty", 0, "above 1, this `FACTOR` makes the tokens so far less likely")
	flags.Var(atLeast(1, &f.sampling.MaxTokens), "max-tokens", "the most tokens of an answer (default: what the model's length leaves)")
	flags.StringArrayVar(&f.sampling.Stop, "stop", nil, "end an answer before this `TEXT`; may be repeated")
	flags.StringVar(&f.system, "system", "", "the `TEXT` of a system message")
	flags.BoolVar(&f.raw, "raw", false, "go on with the prompt as it is, without the chat template")
	cmd.MarkFlagsMutuallyExclusive("raw", "system")
	return cmd
}

// settle changes the model's own settings by the flags.
func (f *generateFlags) settle(s *text.Sampling, given func(flag string) bool) {
	s.Seed, s.MaxTokens, s.Stop = f.load.seed, f.sampling.MaxTokens, f.sampling.Stop
	s.TopP, s.RepetitionPenalty = cmp.Or(f.sampling.TopP, s.TopP), cmp.Or(f.sampling.RepetitionPenalty, s.RepetitionPenalty)
	if given("top-k") {
		s.TopK = f.sampling.TopK
	}
	if given("temperature") {
		s.Temperature = f.sampling.Temperature
	} else if given("top-k") || given("top-p") { // they would otherwise do nothing
		s.Temperature = cmp.Or(s.Temperature, 1)
	}
}

func (f *generateFlags) run(cmd *cobra.Command, args []string) error {
	folder, err := openFolder(cmd, args[0])
	if err = errors.Join(err, f.load.openDevice()); err != nil {
		return err
	}
	generator, err := text.NewGenerator(folder, f.load.options()...)
	if err != nil {
		return err
	}
	defer generator.Close()
	chat := generator.NewChat()
	defer chat.Close()
	if f.settle(&chat.Sampling, cmd.Flags().Changed); f.system != "" {
		chat.Messages = []text.Message{{Role: "system", Content: f.system}}
	}
	if len(args) > 1 {
		return f.answer(cmd, chat, args[1])
	}
	lines, failed := readLines(cmd, cmd.InOrStdin(), 0)
	for {
		if file, ok := cmd.InOrStdin().(*os.File); ok && isTerminal(file) {
			fmt.Fprint(cmd.ErrOrStderr(), "> ")
		}
		line, more := <-lines
		if !more {
			return failed()
		}
		if strings.TrimSpace(line) != "" {
			if err := f.answer(cmd, chat, line); err != nil && !errors.Is(err, errInterrupted) {
				return err
			}
		}
	}
}

var errInterrupted = errors.New("interrupted")

// answer prints one answer. An interrupt ends that, and leaves the turn out of a chat.
func (f *generateFlags) answer(cmd *cobra.Command, chat *text.Chat, prompt string) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer stop()
	pieces := chat.Reply(ctx, prompt)
	if f.raw {
		pieces = chat.Complete(ctx, prompt)
	}
	err := printPieces(cmd.OutOrStdout(), pieces)
	if ctx.Err() != nil && cmd.Context().Err() == nil {
		return errInterrupted
	}
	if err == nil && chat.Cut && chat.MaxTokens == 0 {
		warn(cmd.ErrOrStderr(), errors.New("the text stops at the model's length"))
	}
	return err
}

// printPieces ends the text with a line end. It keeps the model from steering a terminal.
func printPieces(w io.Writer, pieces iter.Seq2[string, error]) error {
	harmless, started := func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, false
	for piece, err := range pieces {
		if isTerminal(w) {
			piece = strings.Map(harmless, piece)
		}
		if err == nil {
			started = true
			_, err = io.WriteString(w, piece)
		}
		if err != nil {
			if started {
				fmt.Fprintln(w)
			}
			return err
		}
	}
	_, err := fmt.Fprintln(w)
	return err
}

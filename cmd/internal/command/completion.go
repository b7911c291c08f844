package command

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completionCommand stands in for cobra's own, which takes an unknown shell for a success.
func completionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion bash|zsh|fish|powershell",
		Short: "Print a script that completes commands, flags and their values in a shell",
		Example: "  source <(kiln completion bash)\n" +
			"  kiln completion fish > ~/.config/fish/completions/kiln.fish",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      cobra.MatchAll(takes("a shell: bash, zsh, fish or powershell", 1, 1), cobra.OnlyValidArgs),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			switch root, w := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(w, true)
			case "zsh":
				return root.GenZshCompletion(w)
			case "fish":
				return root.GenFishCompletion(w, true)
			default:
				return root.GenPowerShellCompletionWithDesc(w)
			}
		}),
	}
}

// completeByUsage completes a command's arguments, and its flags that have no completion of their
// own, by what the help calls them: MODEL, DIR, FILE, or choices such as "yes|no".
func completeByUsage(cmd *cobra.Command) {
	if cmd.ValidArgs == nil {
		cmd.ValidArgsFunction = completeArguments
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if _, has := cmd.GetFlagCompletionFunc(flag.Name); has || flag.NoOptDefVal != "" {
			return
		}
		placeholder, _ := pflag.UnquoteUsage(flag)
		completeFlag(cmd, flag.Name, completionOf(placeholder))
	})
}

func completeArguments(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	placeholder := ""
	if usage := strings.Fields(cmd.Use); len(usage) > 1 && (len(args) == 0 || strings.HasSuffix(usage[1], "...")) {
		placeholder = usage[1]
	} else if cmd.Flags().Changed("input") { // as in "-i a.npy b.npy"
		placeholder = "VALUE"
	}
	return completionOf(placeholder)(cmd, args, prefix)
}

func completionOf(placeholder string) cobra.CompletionFunc {
	switch {
	case strings.Contains(placeholder, "MODEL"): // shells offer folders too
		return cobra.FixedCompletions([]string{"onnx"}, cobra.ShellCompDirectiveFilterFileExt)
	case strings.HasPrefix(placeholder, "DIR"):
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case placeholder == "FILE", strings.HasPrefix(placeholder, "OUT."), strings.HasSuffix(placeholder, "VALUE"):
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case strings.Contains(placeholder, "|"):
		return words(strings.Split(placeholder, "|")...)
	default:
		return cobra.NoFileCompletions
	}
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete))
}

func words(choices ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)
}

// listOf completes the last name of a list with commas. It calls names once the other flags are read.
func listOf(names func() []string) cobra.CompletionFunc {
	return func(_ *cobra.Command, _ []string, prefix string) (choices []string, _ cobra.ShellCompDirective) {
		given := prefix[:strings.LastIndex(prefix, ",")+1]
		for _, name := range names() {
			if !slices.Contains(strings.Split(given, ","), name) {
				choices = append(choices, given+name)
			}
		}
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
}

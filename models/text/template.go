package text

import (
	"fmt"
	"maps"
	"regexp"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// render returns the prompt for the answer to some turns.
func (s *settings) render(turns []Message) (prompt string, err error) {
	var messages []jinja.Value
	for _, turn := range turns {
		message := jinja.NewDict()
		message.AsDict().Set("role", jinja.NewString(turn.Role))
		message.AsDict().Set("content", jinja.NewString(turn.Content))
		messages, prompt = append(messages, message), prompt+turn.Content
	}
	if s.template == "" {
		return prompt, nil
	}
	variables := map[string]any{"messages": messages, "add_generation_prompt": true, "tools": nil, "documents": nil}
	maps.Copy(variables, s.specials)
	template, err := jinja.Compile(settleSpaces(s.template))
	if err == nil {
		prompt, err = template.Render(variables)
	}
	if err != nil {
		return "", fmt.Errorf("the chat template: %w", err)
	}
	return prompt, nil
}

const insideTag = `(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^'"])*?`

var (
	tags     = regexp.MustCompile(`(?s)\{#.*?#\}|\{\{` + insideTag + `\}\}|\{%` + insideTag + `%\}`)
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	quoting  = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
)

// settleSpaces trims the text around a template's tags as transformers does, and writes what remains as string
// constants. Left to the library, a tag would also trim text that lies beyond its neighbours.
func settleSpaces(source string) string {
	source = strings.TrimSuffix(lineEnds.Replace(source), "\n")
	var out strings.Builder
	put := func(text string) {
		if text != "" {
			out.WriteString(`{{ "` + quoting.Replace(text) + `" }}`)
		}
	}
	done := 0
	for _, at := range tags.FindAllStringIndex(source, -1) {
		text, tag := source[done:at[0]], source[at[0]:at[1]]
		isBlock, opening, closing := tag[1] != '{', tag[2], tag[len(tag)-3]
		indented := len(strings.TrimRight(source[:at[0]], " \t"))
		switch {
		case opening == '-':
			text = strings.TrimRightFunc(text, unicode.IsSpace)
		case isBlock && opening != '+' && (indented == 0 || source[indented-1] == '\n'):
			text = strings.TrimRight(text, " \t")
		}
		put(text)
		rest := source[at[1]:]
		switch {
		case closing == '-':
			rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		case isBlock && closing != '+':
			rest = strings.TrimPrefix(rest, "\n")
		}
		if done = len(source) - len(rest); tag[1] != '#' {
			out.WriteString(tag[:2] + strings.TrimSuffix(strings.TrimPrefix(tag[2:len(tag)-2], "+"), "+") + tag[len(tag)-2:])
		}
	}
	if rest := source[done:]; strings.Contains(rest, "{{") || strings.Contains(rest, "{%") || strings.Contains(rest, "{#") {
		return source // for the library to say where the tag is left open
	}
	put(source[done:])
	return out.String()
}

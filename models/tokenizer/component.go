package tokenizer

import (
	"encoding/json"
	"fmt"
)

// component is a normalizer, pre-tokenizer, post-processor or decoder in the file. Each type reads its own fields.
type component struct {
	Type                                             string
	Normalizers, Pretokenizers, Processors, Decoders []*component

	Pattern                                 *patternFile
	Content, Prepend, Replacement, Behavior string
	Prefix, Suffix, Delimiter               string
	Invert, Lowercase, Cleanup              bool
	Start, Stop                             int
	Split                                   *bool

	CleanText        bool   `json:"clean_text"`
	SpacesChinese    bool   `json:"handle_chinese_chars"`
	StripAccents     *bool  `json:"strip_accents"`
	StripLeft        bool   `json:"strip_left"`
	StripRight       bool   `json:"strip_right"`
	Charsmap         []byte `json:"precompiled_charsmap"`
	AddPrefixSpace   *bool  `json:"add_prefix_space"`
	UseRegex         *bool  `json:"use_regex"`
	TrimOffsets      bool   `json:"trim_offsets"`
	PrependScheme    string `json:"prepend_scheme"`
	IndividualDigits bool   `json:"individual_digits"`
	PadToken         string `json:"pad_token"`
	WordDelimiter    string `json:"word_delimiter_token"`

	Cls, Sep      [2]json.RawMessage // a token and its id
	Single, Pair  []templatePiece
	SpecialTokens map[string]specialToken `json:"special_tokens"`
}

func (c *component) unknown(kind string) error {
	return fmt.Errorf("the %s %q is not supported", kind, c.Type)
}

func unlessFalse(flag *bool) bool { return flag == nil || *flag }

// buildAll builds the parts of a Sequence.
func buildAll[T any](parts []*component, build func(*component) (T, error)) (all []T, err error) {
	all = make([]T, len(parts))
	for i := 0; err == nil && i < len(parts); i++ {
		all[i], err = build(parts[i])
	}
	return all, err
}

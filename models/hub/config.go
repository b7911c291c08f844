package hub

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// stringOrNotFinite finds the numbers that Python writes, and JSON lacks.
var stringOrNotFinite = regexp.MustCompile(`"(?:\\.|[^"\\])*"|-?Infinity|NaN`)

// Config decodes a JSON file into v, and reports whether there is such a file. NaN and Infinity count as null.
func (f *Folder) Config(file string, v any) (found bool, err error) {
	at, err := f.Path(file)
	if err != nil {
		return false, nil
	}
	data, err := os.ReadFile(at)
	if err != nil {
		return true, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil && !json.Valid(data) {
		data = stringOrNotFinite.ReplaceAllFunc(data, func(match []byte) []byte {
			if match[0] == '"' {
				return match
			}
			return []byte("null")
		})
	}
	if err == nil {
		err = json.Unmarshal(data, v)
	}
	if err != nil {
		return true, fmt.Errorf("%s: %w", at, err)
	}
	return true, nil
}

// Preprocessor is Config for preprocessor_config.json. transformers 5 may keep that as a part of
// processor_config.json instead: "image_processor" or "feature_extractor".
func (f *Folder) Preprocessor(part string, v any) (found bool, err error) {
	const whole = "processor_config.json"
	var parts map[string]json.RawMessage
	if _, err := f.Config(whole, &parts); err != nil {
		return true, err
	}
	if settings := parts[part]; settings == nil || settings[0] != '{' {
		return f.Config("preprocessor_config.json", v)
	}
	if err := json.Unmarshal(parts[part], v); err != nil {
		return true, fmt.Errorf("%s: its %s: %w", f, whole, err)
	}
	return true, nil
}

// Labels returns the name of each class that config.json has, or nil.
func (f *Folder) Labels() ([]string, error) {
	var config struct {
		ByID  map[string]string `json:"id2label"`
		Names []string          `json:"label_names"`
	}
	if _, err := f.Config("config.json", &config); err != nil || config.Names != nil {
		return config.Names, err
	}
	var labels []string
	for id := range len(config.ByID) {
		labels = append(labels, config.ByID[strconv.Itoa(id)])
	}
	return labels, nil
}

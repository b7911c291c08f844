// Package hub finds a model and the files that describe it: in a folder as Hugging Face lays it out,
// or on the hub. The names that docs/hub.md shows are promised.
package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Prefix starts the names of models on the hub. No other name reaches the network.
const Prefix = "hf://"

// Folder is a model with the files around it.
type Folder struct {
	// Model is the path of the ONNX file.
	Model string
	// Bare says that the model was named by the path of its file, and is not a variant of a folder's model.
	Bare bool

	name, root string
}

// Open finds the model that a name stands for: a folder, an ONNX file, or hf://owner/name[@revision][/file],
// which it downloads unless it is in the cache.
func Open(ctx context.Context, name string) (*Folder, error) { return Client{}.Open(ctx, name) }

// Open is the package's Open, with the client's settings.
func (c Client) Open(ctx context.Context, name string) (*Folder, error) {
	f, err := c.open(ctx, name)
	if pathError := (*fs.PathError)(nil); err != nil && (strings.HasPrefix(name, Prefix) || !errors.As(err, &pathError)) {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return f, err
}

// withoutPrefix is how a model is named on the hub's pages.
var withoutPrefix = regexp.MustCompile(`^(?:https://huggingface\.co/)?((\w[\w-]*)/\w[\w.-]*)/?$`)

func (c Client) open(ctx context.Context, name string) (*Folder, error) {
	if strings.HasPrefix(name, Prefix) {
		return c.fetch(ctx, name)
	}
	info, err := os.Stat(name)
	switch onHub := withoutPrefix.FindStringSubmatch(name); {
	case err != nil && onHub != nil && !isModel(name) && !exists(onHub[2]):
		return nil, fmt.Errorf("%w; a model on the hub is named %s%s", err, Prefix, onHub[1])
	case err != nil:
		return nil, err
	case info.IsDir():
		return c.among(name, name, "", filesIn(name))
	}
	root := filepath.Dir(name)
	if absolute, err := filepath.Abs(root); err == nil && filepath.Base(absolute) == "onnx" {
		root = filepath.Join(root, "..")
	}
	f := &Folder{Model: name, name: name, root: root}
	_, undescribed := f.Path("config.json")
	f.Bare = undescribed != nil || !isVariant(filepath.Base(name))
	return f, nil
}

// filesIn lists the places in a folder where its model may be.
func filesIn(root string) (files []string) {
	for _, folder := range []string{".", "onnx"} {
		entries, _ := os.ReadDir(filepath.Join(root, folder)) // either may be missing
		for _, entry := range entries {
			files = append(files, path.Join(folder, entry.Name()))
		}
	}
	return files
}

// among chooses from the files under root. wanted may name a model, or a subfolder to look in.
func (c Client) among(name, root, wanted string, files []string) (*Folder, error) {
	f := &Folder{name: name, root: root}
	model, err := choose(files, wanted)
	if f.Model = filepath.Join(root, model); err != nil && c.WithoutModel {
		f.Model, err = filepath.Join(root, wanted, "model.onnx"), nil
	}
	return f, err
}

func isModel(file string) bool { return strings.EqualFold(path.Ext(file), ".onnx") }

// isVariant knows names such as model_quantized.onnx.
func isVariant(file string) bool { return strings.HasPrefix(path.Base(file), "model_") }

// choose returns the file that is wanted, or else the plain model in that subfolder.
func choose(files []string, wanted string) (string, error) {
	if slices.Contains(files, wanted) {
		return wanted, nil
	}
	if isModel(wanted) {
		return "", fmt.Errorf("it has no file %s", wanted)
	}
	has := func(file string) (string, bool) {
		at := slices.IndexFunc(files, func(other string) bool {
			return strings.EqualFold(other, path.Join(wanted, file)) || strings.EqualFold(other, path.Join(wanted, "onnx", file))
		})
		if at < 0 {
			return "", false
		}
		return files[at], true
	}
	plain := []string{"model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx"}
	if _, inTwoParts := has("encoder_model.onnx"); inTwoParts {
		plain = plain[:1]
	}
	for _, name := range plain {
		if file, found := has(name); found {
			return file, nil
		}
	}
	models := slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		return !isModel(file) || wanted != "" && !strings.HasPrefix(file, wanted+"/")
	})
	switch {
	case len(models) == 0:
		return "", errors.New("it has no ONNX file: export one with `optimum-cli export onnx --model NAME FOLDER`, or look for it under onnx-community")
	case len(models) == 1 && !isVariant(models[0]):
		return models[0], nil
	default:
		return "", fmt.Errorf("it has no model.onnx, so add one of these to its name: /%s", strings.Join(models[:min(len(models), 12)], ", /"))
	}
}

// String returns the name by which the folder was opened.
func (f *Folder) String() string { return f.name }

// Path returns where a file is: beside the model, or in a folder above it up to the top one.
// Its error is then fs.ErrNotExist.
func (f *Folder) Path(file string) (string, error) {
	for folder := filepath.Dir(f.Model); filepath.IsLocal(file); folder = filepath.Join(folder, "..") {
		if _, err := os.Stat(filepath.Join(folder, file)); err == nil {
			return filepath.Join(folder, file), nil
		}
		if below, err := filepath.Rel(f.root, folder); err != nil || below == "." || !filepath.IsLocal(below) {
			break
		}
	}
	return "", missing{f, file}
}

type missing struct {
	folder *Folder
	file   string
}

func (m missing) Error() string {
	return fmt.Sprintf("%s: the model comes with no %s", m.folder, m.file)
}
func (missing) Is(err error) bool { return err == fs.ErrNotExist }

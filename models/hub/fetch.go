package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/internal/host/outfile"
)

// Client has the settings that the environment does not give.
type Client struct {
	// Progress, if not nil, is told how many bytes of a file have arrived.
	Progress func(file string, done, size int64)
	// WithoutModel leaves the ONNX file out, for one who needs only the tokenizer.
	WithoutModel bool
}

// described are the files that are fetched with a model, wherever they lie on the way to it.
var described = []string{
	"config.json", "generation_config.json", "genai_config.json", "preprocessor_config.json", "processor_config.json", "vocab.json",
	"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
	"modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "1_Pooling/config.json",
}

var (
	address = regexp.MustCompile(`^` + Prefix + `(\w[\w.-]*/\w[\w.-]*)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(.*?))?/?$`)
	commits = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// repository is one revision of a model on the hub, and its place in the cache.
type repository struct {
	Client
	*server
	id, revision, commit string
	cache                string // of all repositories
}

func (r *repository) folder() string {
	return filepath.Join(r.cache, "models--"+strings.ReplaceAll(r.id, "/", "--"))
}

func (r *repository) snapshot() string { return filepath.Join(r.folder(), "snapshots", r.commit) }
func (r *repository) ref() string      { return filepath.Join(r.folder(), "refs", r.revision) }

// staysInside reports whether a name from a server, or from an address, is a plain relative path.
func staysInside(name string) bool {
	_, err := filepath.Localize(name)
	return err == nil && name != "." && !strings.Contains(name, `\`)
}

func (c Client) fetch(ctx context.Context, name string) (*Folder, error) {
	parts := address.FindStringSubmatch(name)
	if parts == nil {
		return nil, errors.New("want " + Prefix + "owner/name[@revision][/file]")
	}
	revision, err := url.PathUnescape(cmp.Or(parts[2], "main"))
	wanted := parts[3]
	if err != nil || !staysInside(revision) || wanted != "" && !staysInside(wanted) || strings.Contains(parts[1], "--") {
		return nil, errors.New("the name, revision or file is not one that the hub can have")
	}
	r := &repository{Client: c, id: parts[1], revision: revision}
	if r.cache, r.server, err = fromEnvironment(); err != nil {
		return nil, err
	}
	cached := func(cause error) (*Folder, error) {
		if r.commit = revision; !commits.MatchString(revision) {
			known, _ := os.ReadFile(r.ref()) // without it, nothing is cached
			r.commit = strings.TrimSpace(string(known))
		}
		if commits.MatchString(r.commit) {
			if f, err := c.among(name, r.snapshot(), wanted, r.cachedFiles()); err == nil {
				return f, nil
			}
		}
		return nil, fmt.Errorf("it is not in the cache, %s, and %w", r.cache, cause)
	}
	if r.server == nil {
		return cached(errors.New("HF_HUB_OFFLINE is set"))
	}
	files, err := r.list(ctx)
	if refused := (*refusal)(nil); err != nil && ctx.Err() == nil && (!errors.As(err, &refused) || refused.isPassing()) {
		return cached(fmt.Errorf("the hub cannot be reached: %w", err))
	} else if err != nil {
		return nil, err
	}
	model, err := r.downloadAll(ctx, files, wanted)
	return &Folder{Model: filepath.Join(r.snapshot(), model), name: name, root: r.snapshot()}, err
}

// cachedFiles lists the snapshot, as list does the revision.
func (r *repository) cachedFiles() (files []string) {
	_ = fs.WalkDir(os.DirFS(r.snapshot()), ".", func(file string, entry fs.DirEntry, err error) error { // what cannot be read is not cached
		if err == nil && !entry.IsDir() {
			files = append(files, file)
		}
		return err
	})
	return files
}

// list finds the revision's commit, and returns its files.
func (r *repository) list(ctx context.Context) (files []string, err error) {
	const largest = 64 << 20
	response, err := r.ask(ctx, http.MethodGet, "api/models/"+r.id+"/revision/"+url.PathEscape(r.revision), 0)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var listing struct {
		SHA      string
		Siblings []struct{ Rfilename string }
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, largest)).Decode(&listing); err != nil {
		return nil, fmt.Errorf("its list of files cannot be read: %w", err)
	}
	if r.commit = listing.SHA; !commits.MatchString(r.commit) {
		return nil, fmt.Errorf("it gives %.60q as the commit", r.commit)
	}
	for _, sibling := range listing.Siblings {
		if staysInside(sibling.Rfilename) {
			files = append(files, sibling.Rfilename)
		}
	}
	return files, nil
}

// downloadAll returns the model's file. The revision's name leads to the commit only once all is there.
func (r *repository) downloadAll(ctx context.Context, files []string, wanted string) (model string, err error) {
	if model, err = choose(files, wanted); err != nil && !r.WithoutModel {
		return "", err
	}
	model = cmp.Or(model, path.Join(wanted, "model.onnx"))
	needed := []string{model + ".json"}
	for folder := model; folder != "."; {
		folder = path.Dir(folder)
		for _, file := range described {
			needed = append(needed, path.Join(folder, file))
		}
	}
	for _, file := range needed {
		if slices.Contains(files, file) {
			if err := r.download(ctx, file); err != nil {
				return "", err
			}
		}
	}
	if !r.WithoutModel {
		if err := r.downloadModel(ctx, model); err != nil {
			return "", err
		}
	}
	if known, _ := os.ReadFile(r.ref()); r.revision == r.commit || string(known) == r.commit {
		return model, nil
	}
	if err := os.MkdirAll(filepath.Dir(r.ref()), 0o777); err != nil {
		return "", err
	}
	return model, outfile.Write(r.ref(), nil, func(w io.Writer) error {
		_, err := io.WriteString(w, r.commit)
		return err
	})
}

func (r *repository) downloadModel(ctx context.Context, model string) error {
	if err := r.download(ctx, model); err != nil {
		return err
	}
	external, err := onnx.ExternalFiles(filepath.Join(r.snapshot(), model))
	for i := 0; err == nil && i < len(external); i++ {
		if !staysInside(external[i]) {
			return fmt.Errorf("%s has its weights in %q, which is outside its folder", model, external[i])
		}
		err = r.download(ctx, path.Join(path.Dir(model), external[i]))
	}
	return err
}

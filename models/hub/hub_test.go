package hub

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // as git does
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kiln/kiln"
	"github.com/kiln/kiln/graph"
	"github.com/kiln/kiln/import/onnx"
	"github.com/kiln/kiln/ops"
	"github.com/kiln/kiln/tensor"
)

const (
	commit  = "0123456789abcdef0123456789abcdef01234567"
	model   = "onnx/model.onnx"
	weights = model + ".data"
)

// mock is a hub that keeps its large files on a second server.
type mock struct {
	sync.Mutex
	files     map[string][]byte
	commit    string
	hub, cdn  *httptest.Server
	home      string
	requests  []string
	tokens    map[string]string                             // the Authorization that each server saw
	interfere func(http.ResponseWriter, *http.Request) bool // it reports whether it has answered
}

func newMock(t *testing.T) *mock {
	file := graph.NewModel(21)
	b := ops.Edit(file)
	b.Output("y", b.Op("Add", nil, b.Input("x", tensor.Float32, 1), b.Const(ops.Must(tensor.New(tensor.Float32, 4096)))))
	path := filepath.Join(t.TempDir(), "model.onnx")
	ops.Must(onnx.WriteFile(path, file, onnx.WriteOptions{External: true}))
	m := &mock{commit: commit, home: filepath.Join(t.TempDir(), "a", "b"), tokens: map[string]string{}, files: map[string][]byte{
		model: ops.Must(os.ReadFile(path)), weights: ops.Must(os.ReadFile(path + ".data")), "onnx/model_q4.onnx": ops.Must(os.ReadFile(path)),
		"config.json": []byte(`{"id2label": {"1": "yes", "0": "no"}}`), "model.safetensors": []byte("large"),
	}}
	m.hub, m.cdn = httptest.NewServer(m), httptest.NewServer(m)
	t.Cleanup(m.hub.Close)
	t.Cleanup(m.cdn.Close)
	for name, value := range map[string]string{"HF_HOME": m.home, "HF_ENDPOINT": m.hub.URL + "/", "HF_TOKEN": "secret", "HF_HUB_OFFLINE": "", "HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": ""} {
		t.Setenv(name, value)
	}
	return m
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.Lock()
	m.requests = append(m.requests, strings.TrimSpace(r.Method+" "+filepath.Base(r.URL.Path)+" "+r.Header.Get("Range")))
	m.tokens["http://"+r.Host] += r.Header.Get("Authorization")
	m.Unlock()
	if m.interfere != nil && m.interfere(w, r) {
		return
	}
	file, isFile := strings.CutPrefix(r.URL.Path, "/me/tiny/resolve/"+commit+"/")
	switch data, known := m.files[file]; {
	case strings.HasPrefix(r.URL.Path, "/api/models/me/tiny/revision/"):
		var siblings []any
		for name := range m.files {
			siblings = append(siblings, map[string]string{"rfilename": name})
		}
		ops.Must0(json.NewEncoder(w).Encode(map[string]any{"sha": m.commit, "siblings": siblings}))
	case !isFile || !known:
		http.NotFound(w, r)
	case file == weights && "http://"+r.Host == m.hub.URL:
		w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
		w.Header().Set("X-Linked-Size", fmt.Sprint(len(data)))
		http.Redirect(w, r, m.cdn.URL+r.URL.Path, http.StatusFound)
	default:
		w.Header().Set("Etag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))) //nolint:gosec // as git does
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func (m *mock) isWeights(r *http.Request) bool { return "http://"+r.Host == m.cdn.URL }

func (m *mock) cached(path ...string) string {
	return filepath.Join(append([]string{m.home, "hub", "models--me--tiny"}, path...)...)
}

func wantError(t *testing.T, name, want string) {
	t.Helper()
	if _, err := Open(t.Context(), name); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}

func TestADownloadHasPythonsLayout(t *testing.T) {
	m := newMock(t)
	var arrived int64
	client := Client{Progress: func(file string, done, _ int64) {
		if file == weights {
			arrived = done
		}
	}}
	f := ops.Must(client.Open(t.Context(), "hf://me/tiny"))
	ops.Must0(ops.Must(kiln.Load(f.Model)).Close())
	if f.Model != m.cached("snapshots", commit, model) || string(ops.Must(os.ReadFile(m.cached("refs", "main")))) != commit || arrived != 4*4096 {
		t.Errorf("got %s, with %d bytes of weights", f.Model, arrived)
	}
	if link := ops.Must(os.Readlink(f.Model + ".data")); link != fmt.Sprintf("../../../blobs/%x", sha256.Sum256(m.files[weights])) {
		t.Errorf("the weights are a link to %s", link)
	}
	if labels := ops.Must(f.Labels()); !slices.Equal(labels, []string{"no", "yes"}) || len(ops.Must(os.ReadDir(m.cached("blobs")))) != 3 {
		t.Errorf("got the labels %q, after %q", labels, m.requests)
	}
	if m.tokens[m.hub.URL] == "" || m.tokens[m.cdn.URL] != "" {
		t.Errorf("the servers saw the tokens %q", m.tokens)
	}
}

func TestTheCacheServesWithoutTheHub(t *testing.T) {
	m := newMock(t)
	want := ops.Must(Open(t.Context(), "hf://me/tiny@refs/pr/3")).Model
	m.requests = nil
	if ops.Must(Open(t.Context(), "hf://me/tiny@refs/pr/3")); len(m.requests) != 1 {
		t.Errorf("a second time, it asked %q", m.requests)
	}
	m.hub.Close()
	for _, offline := range []string{"", "true"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		for _, name := range []string{"hf://me/tiny@refs%2Fpr%2F3", "hf://me/tiny@" + commit + "/" + model} {
			if got := ops.Must(Open(t.Context(), name)).Model; got != want {
				t.Errorf("%s: got %s", name, got)
			}
		}
		wantError(t, "hf://me/tiny", "not in the cache")
		wantError(t, "hf://me/tiny@"+commit+"/onnx/model_q4.onnx", "not in the cache")
	}
}

func TestADownloadResumes(t *testing.T) {
	m := newMock(t)
	defer func(usual time.Duration) { patience = usual }(patience)
	patience = 500 * time.Millisecond
	m.interfere = func(w http.ResponseWriter, r *http.Request) bool {
		if m.isWeights(r) && r.Header.Get("Range") == "" {
			ops.Must(w.Write(m.files[weights][:5000]))
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
		return m.isWeights(r) && r.Header.Get("Range") == ""
	}
	if f := ops.Must(Open(t.Context(), "hf://me/tiny")); !bytes.Equal(ops.Must(os.ReadFile(f.Model+".data")), m.files[weights]) ||
		!slices.Contains(m.requests, "GET model.onnx.data bytes=5000-") {
		t.Errorf("it asked %q", m.requests)
	}
}

func TestDamageIsNotKept(t *testing.T) {
	m := newMock(t)
	m.interfere = func(w http.ResponseWriter, r *http.Request) bool {
		if m.isWeights(r) {
			ops.Must(w.Write(bytes.Repeat([]byte("x"), len(m.files[weights]))))
		}
		return m.isWeights(r)
	}
	wantError(t, "hf://me/tiny", "model.onnx.data: what arrived does not have the hash")
	if exists(m.cached("refs", "main")) || exists(m.cached("snapshots", commit, weights)) {
		t.Error("the cache has the damaged model")
	}
	m.interfere = nil
	ops.Must0(os.WriteFile(m.cached("blobs", fmt.Sprintf("%x.incomplete", sha256.Sum256(m.files[weights]))), []byte("stale"), 0o666))
	if f := ops.Must(Open(t.Context(), "hf://me/tiny")); !bytes.Equal(ops.Must(os.ReadFile(f.Model+".data")), m.files[weights]) {
		t.Error("a stale part was kept")
	}
}

func TestSeveralCanDownloadAtOnce(t *testing.T) {
	m := newMock(t)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			if _, err := Open(t.Context(), "hf://me/tiny"); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if got := len(slices.DeleteFunc(m.requests, func(r string) bool { return r != "GET model.onnx" })); got != 1 {
		t.Errorf("the model was fetched %d times", got)
	}
}

func TestNoNameLeavesTheCache(t *testing.T) {
	m := newMock(t)
	for _, name := range []string{"hf://me", "hf://../x", "hf://me/tiny@..", "hf://me/tiny@%2e%2e%2fx", "hf://me/tiny/../../x.onnx"} {
		wantError(t, name, name)
	}
	m.commit = "../../../x"
	wantError(t, "hf://me/tiny", "as the commit")
	m.commit, m.files[model] = commit, bytes.ReplaceAll(m.files[model], []byte("model.onnx.data"), []byte("../../../../../"))
	wantError(t, "hf://me/tiny", "outside its folder")
	m.files = map[string][]byte{"../../../../../x.onnx": {}, "x.onnx": {}}
	m.interfere = func(w http.ResponseWriter, r *http.Request) bool {
		w.Header().Set("X-Linked-Etag", "../../../../x")
		return false
	}
	wantError(t, "hf://me/tiny", "no hash")
	top := filepath.Dir(filepath.Dir(m.home))
	ops.Must0(filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(path, filepath.Join(m.home, "hub")) {
			t.Errorf("%s was written", path)
		}
		return err
	}))
}

func TestTheModelIsChosenOrNamed(t *testing.T) {
	m := newMock(t)
	wantError(t, "hf://me/other", "404 Not Found: check the name")
	wantError(t, "hf://me/tiny/x.onnx", "no file x.onnx")
	delete(m.files, model)
	wantError(t, "hf://me/tiny", "/onnx/model_q4.onnx")
	delete(m.files, "onnx/model_q4.onnx")
	wantError(t, "hf://me/tiny", "optimum-cli export onnx")
	m.requests = nil
	wantError(t, "me/tiny", "no such file")
	wantError(t, "https://huggingface.co/me/tiny", "is named hf://me/tiny")
	wantError(t, t.TempDir(), "no ONNX file")
	if m.requests != nil {
		t.Errorf("a path led to %q", m.requests)
	}
	for want, files := range map[string][]string{
		"Model.ONNX":                     {"onnx/model_fp16.onnx", "Model.ONNX"},
		"onnx/decoder_model_merged.onnx": {"onnx/decoder_model.onnx", "onnx/decoder_model_merged.onnx"},
		"voice.onnx":                     {"voice.onnx", "voice.onnx.json"},
		"":                               {"encoder_model.onnx", "decoder_model_merged.onnx"},
	} {
		if got, _ := choose(files, ""); got != want {
			t.Errorf("%q: got %q", files, got)
		}
	}
}

func TestAModelInASubfolderIsFoundInTheCacheToo(t *testing.T) {
	m := newMock(t)
	m.files = map[string][]byte{"cpu/int4/phi.onnx": m.files[model], "cpu/int4/model.onnx.data": m.files[weights]}
	for _, variable := range []string{"HOME", "USERPROFILE"} {
		t.Setenv(variable, filepath.Dir(m.home))
	}
	t.Setenv("HF_HOME", "~/b")
	for _, offline := range []string{"", "1"} {
		t.Setenv("HF_HUB_OFFLINE", offline)
		if got := ops.Must(Open(t.Context(), "hf://me/tiny")).Model; got != m.cached("snapshots", commit, "cpu", "int4", "phi.onnx") {
			t.Errorf("got %s", got)
		}
	}
}

func TestConfigsAreReadAsPythonWritesThem(t *testing.T) {
	dir := t.TempDir()
	for name, contents := range map[string]string{
		"model.onnx": "", "model_q4.onnx": "",
		"config.json":              `{"limits": [-Infinity, NaN], "id2label": {"0": "\\\" NaN"}}`,
		"processor_config.json":    `{"feature_extractor": {"rate": 8}}`,
		"preprocessor_config.json": "\xff\xfe" + strings.Join(strings.Split(`{"rate": 4}`, ""), "\x00") + "\x00",
	} {
		ops.Must0(os.WriteFile(filepath.Join(dir, name), []byte(contents), 0o666))
	}
	f := ops.Must(Open(t.Context(), filepath.Join(dir, "model_q4.onnx")))
	if labels := ops.Must(f.Labels()); !slices.Equal(labels, []string{`\" NaN`}) || f.Bare || !ops.Must(Open(t.Context(), filepath.Join(dir, "model.onnx"))).Bare {
		t.Errorf("got %q from %+v", labels, f)
	}
	for part, want := range map[string]int{"feature_extractor": 8, "image_processor": 4} {
		var got struct{ Rate int }
		if !ops.Must(f.Preprocessor(part, &got)) || got.Rate != want {
			t.Errorf("%s: got %d", part, got.Rate)
		}
	}
}

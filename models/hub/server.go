package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// patience is how long a server may be silent.
var patience = time.Minute

// server is the hub, or a mirror of it.
type server struct {
	endpoint *url.URL
	token    string
}

// pathFrom reads a variable as Python does, since no shell expands a ~ in a Dockerfile or a .env file.
func pathFrom(variable string) string {
	path := os.Getenv(variable)
	if user, err := os.UserHomeDir(); err == nil && strings.HasPrefix(filepath.ToSlash(path)+"/", "~/") {
		return filepath.Join(user, path[1:])
	}
	return path
}

// fromEnvironment returns the cache's folder, and the server unless it is not to be asked.
func fromEnvironment() (cache string, s *server, err error) {
	home := pathFrom("HF_HOME")
	if home == "" {
		user, err := os.UserHomeDir()
		if err != nil && os.Getenv("XDG_CACHE_HOME")+os.Getenv("HF_HUB_CACHE") == "" {
			return "", nil, fmt.Errorf("set HF_HOME to a folder for the cache: %w", err)
		}
		home = filepath.Join(cmp.Or(pathFrom("XDG_CACHE_HOME"), filepath.Join(user, ".cache")), "huggingface")
	}
	cache = cmp.Or(pathFrom("HF_HUB_CACHE"), pathFrom("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub"))
	if slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_OFFLINE"))) {
		return cache, nil, nil
	}
	stored, _ := os.ReadFile(cmp.Or(pathFrom("HF_TOKEN_PATH"), filepath.Join(home, "token"))) // there is none until the user logs in
	s = &server{token: strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(stored)))}
	s.endpoint, err = url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || s.endpoint.Host == "" {
		return "", nil, errors.New("HF_ENDPOINT is not an address such as https://huggingface.co")
	}
	return cache, s, nil
}

func (s *server) isEndpoint(u *url.URL) bool {
	return u.Scheme == s.endpoint.Scheme && u.Host == s.endpoint.Host
}

// RoundTrip gives the token to the endpoint alone. Go's client would pass it on to other ports and to subdomains.
func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	if s.token != "" && s.isEndpoint(request.URL) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+s.token)
	}
	return http.DefaultTransport.RoundTrip(request)
}

// refusal is a reply that is no success.
type refusal struct {
	status int
	code   string
}

func (r *refusal) isPassing() bool {
	return r.status >= http.StatusInternalServerError || r.status == http.StatusTooManyRequests
}

func (r *refusal) Error() string {
	answer := fmt.Sprintf("the hub answers %d %s", r.status, http.StatusText(r.status))
	switch {
	case r.code == "RevisionNotFound":
		return answer + ": there is no such revision"
	case r.code == "EntryNotFound":
		return answer + ": there is no such file"
	case slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, r.status):
		return answer + ": check the name, and for a private or gated model set HF_TOKEN"
	default:
		return answer
	}
}

// ask requests a path, from some byte on. A HEAD stops at a redirection that already describes the file.
func (s *server) ask(ctx context.Context, method, escapedPath string, from int64) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watched{cancel: cancel, silence: time.AfterFunc(patience, func() { cancel(fmt.Errorf("no answer for %v", patience)) })}
	request, err := http.NewRequestWithContext(ctx, method, s.endpoint.String()+"/"+escapedPath, nil)
	if err != nil {
		return nil, errors.Join(err, body.Close())
	}
	request.Header.Set("User-Agent", "kiln")
	if request.Header.Set("Accept-Encoding", "identity"); from > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	client := http.Client{Transport: s, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if len(earlier) > 10 || method == http.MethodHead && next.Response.Header.Get("X-Linked-Etag") != "" && !s.isEndpoint(next.URL) {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	response, err := client.Do(request)
	if failed := (*url.Error)(nil); errors.As(err, &failed) { // its address may be a signed one
		return nil, errors.Join(failed.Err, body.Close())
	}
	body.ReadCloser, response.Body = response.Body, body
	if response.StatusCode >= http.StatusBadRequest || response.StatusCode >= http.StatusMultipleChoices && method != http.MethodHead {
		return nil, errors.Join(&refusal{response.StatusCode, response.Header.Get("X-Error-Code")}, body.Close())
	}
	return response, nil
}

// watched is a body that ends its request if it falls silent.
type watched struct {
	io.ReadCloser
	cancel  context.CancelCauseFunc
	silence *time.Timer
}

func (w *watched) Read(p []byte) (int, error) {
	w.silence.Reset(patience)
	return w.ReadCloser.Read(p)
}

func (w *watched) Close() error {
	defer w.cancel(nil)
	if w.silence.Stop(); w.ReadCloser == nil {
		return nil
	}
	return w.ReadCloser.Close()
}

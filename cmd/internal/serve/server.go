// Package serve is the server behind `kiln serve`. docs/serve.md describes its routes.
package serve

import (
	"encoding/json"
	"log"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kiln/kiln/ops"
)

// onlyVersion is the version of every model.
const onlyVersion = "1"

// Config holds the settings of a [Server].
type Config struct {
	Version string      // Kiln's
	Log     *log.Logger // for what the operator, and not only a client, should hear of

	MaxBody     int           // bytes, both as sent and decompressed
	MaxBuffered int           // bytes of the requests in memory, for each model
	MaxResults  int           // bytes of the results that are being made or sent, for each model
	MaxQueue    int           // requests that a model holds beyond those that it can run at once
	Concurrency int           // runs at once, for each model
	Timeout     time.Duration // for a request's upload, wait and run, and again for its reply
	Stall       time.Duration // for which a client may read nothing, while its reply keeps a run waiting
	DrainDelay  time.Duration // for which new connections are still taken after the order to stop
	LastCall    time.Duration // for which open connections may then still bring a request

	Batch      int           // the most requests in a run; 1 for no batching
	BatchDelay time.Duration // that a request waits for others
}

// Server answers the Open Inference Protocol. Load its models before it serves.
type Server struct {
	config   Config
	models   map[string]*model
	metrics  *metrics
	draining atomic.Bool
}

// New returns a Server with no models.
func New(config Config) *Server {
	return &Server{config: config, models: map[string]*model{}, metrics: newMetrics()}
}

// Close frees the models.
func (s *Server) Close() {
	for _, m := range s.models {
		if err := m.compiled.Close(); err != nil {
			s.config.Log.Printf("%s: %v", m.name, err)
		}
	}
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	// The mux is not told the methods, because its own refusal would not be JSON.
	route := func(pattern string, handler http.HandlerFunc, methods ...string) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if slices.Contains(methods, r.Method) {
				handler(w, r)
				return
			}
			w.Header().Set("Allow", strings.Join(methods, ", "))
			s.refuseUnread(w, r, refuse(http.StatusMethodNotAllowed, "%s takes %s, not %s", r.URL.Path, methods[0], r.Method))
		})
	}
	get := func(pattern string, handler http.HandlerFunc) {
		route(pattern, handler, http.MethodGet, http.MethodHead)
	}
	get("/metrics", s.metrics.handler().ServeHTTP)
	get("/v2", s.describe)
	get("/v2/{$}", s.describe)
	get("/v2/health/live", func(w http.ResponseWriter, _ *http.Request) {
		s.sendJSON(w, http.StatusOK, map[string]any{"live": true})
	})
	get("/v2/health/ready", func(w http.ResponseWriter, _ *http.Request) { s.sendReadiness(w, map[string]any{"live": true}) })
	for _, prefix := range []string{"/v2/models/{name}", "/v2/models/{name}/versions/{version}"} {
		get(prefix, s.withModel(func(w http.ResponseWriter, _ *http.Request, m *model) {
			s.sendJSON(w, http.StatusOK, m.metadata)
		}))
		get(prefix+"/ready", s.withModel(func(w http.ResponseWriter, _ *http.Request, m *model) {
			s.sendReadiness(w, map[string]any{"name": m.name})
		}))
		route(prefix+"/infer", s.withModel(s.infer), http.MethodPost)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.refuseUnread(w, r, refuse(http.StatusNotFound, "there is no route %s: see /v2/health/ready, /v2/models/NAME and /v2/models/NAME/infer", r.URL.Path))
	})
	return mux
}

func (s *Server) withModel(handler func(http.ResponseWriter, *http.Request, *model)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name, version := r.PathValue("name"), r.PathValue("version")
		switch m := s.models[name]; {
		case m == nil:
			s.refuseUnread(w, r, refuse(http.StatusNotFound, "there is no model %q: the models are %q", name, slices.Sorted(maps.Keys(s.models))))
		case version != "" && version != onlyVersion:
			s.refuseUnread(w, r, refuse(http.StatusNotFound, "model %q has no version %q, only %q", name, version, onlyVersion))
		default:
			handler(w, r, m)
		}
	}
}

func (s *Server) describe(w http.ResponseWriter, _ *http.Request) {
	s.sendJSON(w, http.StatusOK, map[string]any{"name": "kiln", "version": s.config.Version, "extensions": []string{"binary_tensor_data"}})
}

func (s *Server) sendReadiness(w http.ResponseWriter, fields map[string]any) {
	status, ready := http.StatusOK, !s.draining.Load()
	if fields["ready"] = ready; !ready {
		status, fields["error"] = http.StatusBadRequest, "the server is stopping" // the protocol spells false as 4xx
	}
	s.sendJSON(w, status, fields)
}

// sendJSON writes a short reply. One that cannot be written has nobody left to be told so.
func (s *Server) sendJSON(w http.ResponseWriter, status int, message any) {
	text := append(ops.Must(json.Marshal(message)), '\n')
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	s.beginReply(w)
	w.WriteHeader(status)
	_, _ = w.Write(text)
}

func (s *Server) beginReply(w http.ResponseWriter) {
	if s.draining.Load() {
		w.Header().Set("Connection", "close")
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(s.config.Timeout))
}

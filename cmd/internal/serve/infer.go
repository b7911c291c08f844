package serve

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/kiln/kiln/cmd/internal/serve/wire"
)

func (s *Server) infer(w http.ResponseWriter, r *http.Request, m *model) {
	start := time.Now()
	ctx, cancel := context.WithTimeout(r.Context(), s.config.Timeout)
	defer cancel()
	in := &intake{server: s, model: m}
	body, err := in.receive(r)
	if err != nil {
		in.release()
		m.metrics.answered(statusOf(err), start)
		s.refuseUnread(w, r, err)
		return
	}
	// Not the request's context, which ends when a client shuts its side, though the reply is still held.
	untilSent, sent := context.WithCancel(context.Background())
	defer sent()
	reply, err := m.answer(ctx, untilSent, r.Header, body, in)
	in.release()
	if errors.Is(err, context.DeadlineExceeded) {
		err = refuse(http.StatusGatewayTimeout, "model %q gave no result within %v (--timeout)", m.name, s.config.Timeout)
	}
	status := statusOf(err)
	m.metrics.answered(status, start)
	if status == http.StatusInternalServerError {
		s.config.Log.Printf("%s: %q", m.name, err)
	}
	if err != nil {
		s.sendError(w, err)
		return
	}
	s.sendResult(w, r, m, reply)
}

// answer holds a place in the model's queue for decoding and the run, but not while the client
// sends or receives.
func (m *model) answer(ctx, untilSent context.Context, header http.Header, body []byte, in *intake) (*wire.Body, error) {
	if !m.queue.enter() {
		return nil, refuse(http.StatusServiceUnavailable, "model %q is overloaded: its queue is full (--max-queue)", m.name)
	}
	defer m.queue.leave()
	body, err := in.decompress(body, header.Get("Content-Encoding"))
	if err != nil {
		return nil, err
	}
	request, err := wire.Decode(body, header.Get(wire.JSONLengthHeader))
	if err != nil {
		return nil, refusal{err, http.StatusBadRequest}
	}
	response, err := m.respond(ctx, untilSent, request)
	if err != nil {
		return nil, err
	}
	return response.Body()
}

func (m *model) respond(ctx, untilSent context.Context, request *wire.Request) (*wire.Response, error) {
	wanted, err := m.wantedOutputs(request)
	if err != nil {
		return nil, err
	}
	if err := m.compiled.CheckInputs(request.Inputs); err != nil { // before it waits, or joins a batch
		return nil, err
	}
	results, err := m.queue.run(ctx, untilSent, request.Inputs)
	if err != nil {
		return nil, err
	}
	response := &wire.Response{Model: m.name, Version: onlyVersion, ID: request.ID}
	for _, want := range wanted {
		out := wire.Output{Name: want.Name, Binary: want.Binary, Parameters: m.parameters[want.Name]}
		if response.Outputs, err = appendTensors(response.Outputs, out, results[want.Name]); err != nil {
			return nil, err
		}
	}
	return response, nil
}

func (m *model) wantedOutputs(request *wire.Request) ([]wire.Wanted, error) {
	for _, want := range request.Outputs {
		if !slices.Contains(m.outputs, want.Name) {
			return nil, refuse(http.StatusBadRequest, "output %q: the model has no such output; it gives %q", want.Name, m.outputs)
		}
	}
	if len(request.Outputs) > 0 {
		return request.Outputs, nil
	}
	all := make([]wire.Wanted, len(m.outputs))
	for i, name := range m.outputs {
		all[i] = wire.Wanted{Name: name, Binary: request.Binary}
	}
	return all, nil
}

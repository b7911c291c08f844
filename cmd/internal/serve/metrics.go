package serve

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

type metrics struct{ registry *prometheus.Registry }

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &metrics{registry}
}

func (m *metrics) handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{})
}

// modelMetrics exist only for loaded models, so that no client can add a series.
type modelMetrics struct {
	requests                               *prometheus.CounterVec
	held                                   prometheus.Gauge
	requestTime, queueTime, runTime, sizes prometheus.Histogram
}

func (m *metrics) forModel(name string) *modelMetrics {
	factory := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"model": name}, m.registry))
	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	seconds := prometheus.ExponentialBuckets(0.000125, 2, 20)
	made := &modelMetrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "kiln_requests_total", Help: "Inference requests, by HTTP status. 499 is a client that left.",
		}, []string{"code"}),
		held: factory.NewGauge(prometheus.GaugeOpts{
			Name: "kiln_requests_in_flight", Help: "Inference requests that are waiting or running.",
		}),
		requestTime: histogram("kiln_request_duration_seconds", "Time from a successful request's header until its reply is ready.", seconds),
		queueTime:   histogram("kiln_queue_duration_seconds", "Time that a request waited for its run to start.", seconds),
		runTime:     histogram("kiln_run_duration_seconds", "Time of one run of the model.", seconds),
		sizes:       histogram("kiln_batch_size", "Requests in one run of the model.", prometheus.ExponentialBuckets(1, 2, 9)),
	}
	made.requests.WithLabelValues(strconv.Itoa(http.StatusOK))
	return made
}

func (m *modelMetrics) answered(status int, start time.Time) {
	m.requests.WithLabelValues(strconv.Itoa(status)).Inc()
	if status == http.StatusOK { // quick refusals would make an overloaded server look fast
		m.requestTime.Observe(time.Since(start).Seconds())
	}
}

func (m *modelMetrics) waited(since time.Time) { m.queueTime.Observe(time.Since(since).Seconds()) }

func (m *modelMetrics) ran(requests int, start time.Time) {
	m.sizes.Observe(float64(requests))
	m.runTime.Observe(time.Since(start).Seconds())
}

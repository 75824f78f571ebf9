package agent

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth-volumes/berth/pkg/volume"
)

// work measures one kind of event. No label names a volume, so the number of
// series does not grow with the node.
type work struct {
	pending  *prometheus.GaugeVec
	finished *prometheus.CounterVec
	seconds  *prometheus.HistogramVec
}

// workMetrics turns the manager's events into metrics.
type workMetrics map[volume.EventKind]work

func newWorkMetrics(registry prometheus.Registerer) workMetrics {
	measure := func(name, what string) work {
		labels := []string{"plugin", "name"}
		w := work{
			pending: prometheus.NewGaugeVec(prometheus.GaugeOpts{
				Name: "berth_" + name + "s_in_flight", Help: what + " that have begun and not ended.",
			}, labels),
			finished: prometheus.NewCounterVec(prometheus.CounterOpts{
				Name: "berth_" + name + "s_total", Help: what + " that have ended, by result.",
			}, []string{"plugin", "name", "result"}),
			seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
				Name: "berth_" + name + "_duration_seconds", Help: what + ", by how long they took.",
				Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
			}, labels),
		}
		registry.MustRegister(w.pending, w.finished, w.seconds)
		return w
	}
	return workMetrics{
		volume.EventOperation:  measure("operation", "Calls of the manager"),
		volume.EventPlugin:     measure("plugin_call", "The manager's calls of plugins"),
		volume.EventBackend:    measure("backend_call", "Plugins' calls of their backends"),
		volume.EventCheckpoint: measure("checkpoint", "Durable writes of state"),
	}
}

func (m workMetrics) observe(event volume.Event) {
	w, known := m[event.Kind]
	if !known {
		return
	}
	if !event.Done {
		w.pending.WithLabelValues(event.Plugin, event.Name).Inc()
		return
	}
	result := "ok"
	if errors.Is(event.Err, context.Canceled) {
		result = "cancelled"
	} else if event.Err != nil {
		result = "failed"
	}
	w.pending.WithLabelValues(event.Plugin, event.Name).Dec()
	w.finished.WithLabelValues(event.Plugin, event.Name, result).Inc()
	w.seconds.WithLabelValues(event.Plugin, event.Name).Observe(event.Duration.Seconds())
}

// Package metrics exports what an operator would alert on.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	timeToSecret = promauto.With(metrics.Registry).NewHistogram(prometheus.HistogramOpts{
		Name:    "capkops_time_to_secret_seconds",
		Help:    "Time from a KopsConfig's creation, which is known to the second, until its Secret was written.",
		Buckets: []float64{1, 2, 5, 10, 30, 60, 300, 900},
	})
	storeErrors = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "capkops_store_errors_total",
		Help: "Reads of a state store that failed.",
	}, []string{"namespace", "control_plane", "reason"})
)

// SecretWritten counts a KopsConfig's first Secret.
func SecretWritten(after time.Duration) { timeToSecret.Observe(after.Seconds()) }

// StoreFailed counts a failed read.
func StoreFailed(controlPlane types.NamespacedName, reason string) {
	storeErrors.WithLabelValues(controlPlane.Namespace, controlPlane.Name, reason).Inc()
}

// ForgetStore drops a control plane's counters.
func ForgetStore(controlPlane types.NamespacedName) {
	storeErrors.DeletePartialMatch(prometheus.Labels{"namespace": controlPlane.Namespace, "control_plane": controlPlane.Name})
}

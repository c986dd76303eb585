package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/kubernetes"
)

// Usage is what a process has used since it started.
type Usage struct{ CPUSeconds, PeakMiB float64 }

var peakPattern = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// UsageOf reads /proc, so it needs Linux.
func UsageOf(pid int) (Usage, error) {
	stat, statErr := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	status, statusErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err := errors.Join(statErr, statusErr); err != nil {
		return Usage{}, fmt.Errorf("the benchmark needs Linux's /proc: %w", err)
	}
	// After the command's name come state and ten more fields, then user and system time in 1/100 s.
	_, after, _ := strings.Cut(string(stat), ") ")
	fields := strings.Fields(after)
	user, userErr := strconv.ParseFloat(fields[11], 64)
	system, systemErr := strconv.ParseFloat(fields[12], 64)
	peak, peakErr := strconv.ParseFloat(string(peakPattern.FindSubmatch(status)[1]), 64)
	return Usage{CPUSeconds: (user + system) / 100, PeakMiB: peak / 1024}, errors.Join(userErr, systemErr, peakErr)
}

// writePattern leaves out Leases, which the API server writes itself, and the Clusters that the benchmark unpauses.
var writePattern = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="(?:secrets|events|machines|\w+configs|kops\w+)".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$`)

var cpuPattern = regexp.MustCompile(`(?m)^process_cpu_seconds_total (\S+)$`)

// ServerLoad is the API server's own count. Its writes include those that failed.
type ServerLoad struct{ Writes, CPUSeconds float64 }

// ServerLoad reads the API server's metrics.
func (s *Servers) ServerLoad(ctx context.Context) (ServerLoad, error) {
	clients, err := kubernetes.NewForConfig(s.API.Config)
	if err != nil {
		return ServerLoad{}, err
	}
	metrics, err := clients.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return ServerLoad{}, err
	}
	writes, writesErr := sum(writePattern, metrics)
	cpu, cpuErr := sum(cpuPattern, metrics)
	return ServerLoad{Writes: writes, CPUSeconds: cpu}, errors.Join(writesErr, cpuErr)
}

func sum(pattern *regexp.Regexp, metrics []byte) (total float64, err error) {
	for _, match := range pattern.FindAllSubmatch(metrics, -1) {
		value, err := strconv.ParseFloat(string(match[1]), 64)
		if err != nil {
			return 0, err
		}
		total += value
	}
	return total, nil
}

// SaveProfile saves what the pprof server at a URL gives for a name, such as heap.
func SaveProfile(ctx context.Context, client *http.Client, server, name, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server+"/debug/pprof/"+name, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(fmt.Errorf("taking a profile: %s", response.Status), err)
	}
	return os.WriteFile(path, profile, 0o600)
}

// Percentile returns the smallest value that at least so many percent of the values do not exceed.
func Percentile(values []float64, percent int) float64 {
	return slices.Sorted(slices.Values(values))[(len(values)*percent+99)/100-1]
}

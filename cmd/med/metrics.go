package main

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/med/med/internal/sys/sockets"
)

// serveMetrics serves some metrics, and those of the process, to Prometheus until stop is called.
func serveMetrics(address string, metrics ...prometheus.Collector) (stop func(), err error) {
	listener, err := net.Listen("tcp", sockets.Loopback(address))
	if err != nil {
		return nil, fmt.Errorf("--metrics: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(append(metrics, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))...)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	go func() { _ = server.Serve(listener) }() // it ends only by stop
	return func() { server.Close() }, nil
}

// Prometheus 3.16, the version that the compose file names. Its Go module numbers that release v0.316.0.
module tokenpace.test/prometheus

go 1.25

require github.com/prometheus/prometheus v0.316.0

tool (
	github.com/prometheus/prometheus/cmd/prometheus
	github.com/prometheus/prometheus/cmd/promtool
)

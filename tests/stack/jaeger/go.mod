// Jaeger v2 is cmd/jaeger of this module. It brings its own version of the Collector, so it is built apart.
module tokenpace.test/jaeger

go 1.25

require github.com/jaegertracing/jaeger v1.75.0

tool github.com/jaegertracing/jaeger/cmd/jaeger

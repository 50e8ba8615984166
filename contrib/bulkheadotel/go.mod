module github.com/bulkhead/bulkhead/contrib/bulkheadotel

go 1.26.0

require (
	github.com/bulkhead/bulkhead v0.2.0
	github.com/stretchr/testify v1.12.1
	go.opentelemetry.io/otel v1.19.0
	go.opentelemetry.io/otel/sdk v1.19.0
	go.opentelemetry.io/otel/sdk/metric v1.19.0
)

require (
	github.com/go-logr/logr v1.2.4 // indirect
	github.com/go-logr/stdr v1.2.2 // indirect
	go.opentelemetry.io/otel/metric v1.19.0 // indirect
	go.opentelemetry.io/otel/trace v1.19.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.12.0 // indirect
)

replace github.com/bulkhead/bulkhead => ../..

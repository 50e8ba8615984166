module github.com/bulkhead/bulkhead/contrib/bulkheadredis

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/bulkhead/bulkhead v0.1.0
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/bulkhead/bulkhead => ../..

module github.com/bulkhead/bulkhead/contrib/bulkheadredis

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.0.0
	github.com/bulkhead/bulkhead v0.2.0
	github.com/stretchr/testify v1.12.1
)

require (
	github.com/cespare/xxhash/v2 v2.2.0 // indirect
	github.com/dgryski/go-rendezvous v0.0.0-20200823014737-9f7001d12a5f // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sync v0.25.0 // indirect
)

replace github.com/bulkhead/bulkhead => ../..

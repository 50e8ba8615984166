module github.com/bulkhead/bulkhead/examples/checkout

go 1.26.0

require (
	github.com/bulkhead/bulkhead v0.2.0
	github.com/bulkhead/bulkhead/contrib/bulkheadconfig v0.2.0
	github.com/stretchr/testify v1.12.1
	golang.org/x/sync v0.25.0
)

require (
	github.com/agnivade/levenshtein v1.2.2 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	go.yaml.in/yaml/v4 v4.0.0 // indirect
)

replace (
	github.com/bulkhead/bulkhead => ../..
	github.com/bulkhead/bulkhead/contrib/bulkheadconfig => ../../contrib/bulkheadconfig
)

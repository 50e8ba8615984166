module github.com/bulkhead/bulkhead/contrib/bulkheadconfig

go 1.26.0

require (
	github.com/agnivade/levenshtein v1.2.2
	github.com/santhosh-tekuri/jsonschema/v6 v6.0.3
	github.com/bulkhead/bulkhead v0.2.0
	github.com/stretchr/testify v1.12.1
	go.yaml.in/yaml/v4 v4.0.0
)

require (
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/text v0.14.0 // indirect
)

replace github.com/bulkhead/bulkhead => ../..

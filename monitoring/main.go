// Command monitoring writes the Grafana board of both exporters, and the alert
// rules of bulkheadotel. Run it in its own folder, with "go run .", after a
// change to board.go or to contrib/bulkheadprom/alerts.yml.
//
// Both sources use the names of bulkheadprom. It is a module of its own so that
// users of the exporters do not depend on Grafana's SDK.
package main

import (
	"log"
	"os"
)

const (
	promDir = "../contrib/bulkheadprom/"
	otelDir = "../contrib/bulkheadotel/"
)

func main() {
	files, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for path, text := range files {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate returns the text of each generated file, by path.
func generate() (map[string]string, error) {
	alerts, err := os.ReadFile(promDir + "alerts.yml")
	if err != nil {
		return nil, err
	}
	grafana, err := board()
	if err != nil {
		return nil, err
	}
	return map[string]string{
		promDir + "grafana.json": grafana,
		otelDir + "grafana.json": toOTel(grafana),
		otelDir + "alerts.yml":   "# Generated in monitoring/ from contrib/bulkheadprom/alerts.yml.\n#\n" + toOTel(string(alerts)),
	}, nil
}

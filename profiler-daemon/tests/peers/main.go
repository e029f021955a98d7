// Command peers is the other end of the daemon's pushes and of Grafana's queries. It speaks through
// connect-go, Pyroscope's API module and the OpenTelemetry collector's pdata, and uses none of our messages.
//
//	peers serve [CERT KEY]
//	peers query [-json] [-token TOKEN] URL METHOD REQUEST
package main

import (
	"encoding/json"
	"log"
	"os"
)

func main() {
	switch {
	case len(os.Args) > 1 && os.Args[1] == "serve":
		serve(os.Args[2:])
	case len(os.Args) > 1 && os.Args[1] == "query":
		query(os.Args[2:])
	default:
		log.Fatal("expected serve or query")
	}
}

// say prints one line of JSON.
func say(value any) {
	check(json.NewEncoder(os.Stdout).Encode(value))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net/http"

	"connectrpc.com/connect"
	"github.com/grafana/pyroscope/api/gen/proto/go/querier/v1/querierv1connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// query makes one call with the client that Grafana uses, and prints the reply or the error.
func query(arguments []string) {
	flags := flag.NewFlagSet("query", flag.ExitOnError)
	asJSON := flags.Bool("json", false, "send gzipped JSON instead of binary")
	token := flags.String("token", "", "send this as a Basic password")
	check(flags.Parse(arguments))
	var options []connect.ClientOption
	if *asJSON {
		options = append(options, connect.WithProtoJSON(), connect.WithSendGzip())
	}
	client := querierv1connect.NewQuerierServiceClient(login(*token), flags.Arg(0), options...)
	method, known := map[string]func(string){
		"ProfileTypes":           call(client.ProfileTypes),
		"LabelNames":             call(client.LabelNames),
		"LabelValues":            call(client.LabelValues),
		"Series":                 call(client.Series),
		"GetProfileStats":        call(client.GetProfileStats),
		"SelectMergeStacktraces": call(client.SelectMergeStacktraces),
		"SelectMergeProfile":     call(client.SelectMergeProfile),
		"SelectSeries":           call(client.SelectSeries),
		"SelectHeatmap":          call(client.SelectHeatmap),
		"Diff":                   call(client.Diff),
	}[flags.Arg(1)]
	if !known {
		log.Fatal("unknown method")
	}
	method(flags.Arg(2))
}

func call[Ask, Reply any](method func(context.Context, *connect.Request[Ask]) (*connect.Response[Reply], error)) func(string) {
	return func(text string) {
		ask := new(Ask)
		check(protojson.Unmarshal([]byte(text), any(ask).(proto.Message)))
		reply, err := method(context.Background(), connect.NewRequest(ask))
		if refusal, ok := errors.AsType[*connect.Error](err); ok && connect.IsWireError(err) {
			say(map[string]string{"code": refusal.Code().String(), "message": refusal.Message()})
			return
		}
		check(err)
		say(json.RawMessage(must(protojson.Marshal(any(reply.Msg).(proto.Message)))))
	}
}

// login is an HTTP client with a password, unless that is empty.
type login string

func (password login) Do(request *http.Request) (*http.Response, error) {
	if password != "" {
		request.SetBasicAuth("grafana", string(password))
	}
	return http.DefaultClient.Do(request)
}

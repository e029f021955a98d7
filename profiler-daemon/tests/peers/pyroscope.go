package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	pprof "github.com/google/pprof/profile"
	pushv1 "github.com/grafana/pyroscope/api/gen/proto/go/push/v1"
)

// Push holds each request to Pyroscope's default limits.
func (b *backend) Push(_ context.Context, ask *connect.Request[pushv1.PushRequest]) (*connect.Response[pushv1.PushResponse], error) {
	if err := b.accept(b.readPush(ask.Msg)); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	return connect.NewResponse(&pushv1.PushResponse{}), nil
}

func (b *backend) readPush(ask *pushv1.PushRequest) ([]profile, error) {
	if len(ask.Series) != 1 || len(ask.Series[0].Samples) != 1 {
		return nil, errors.New("not one profile, so a retry could count some twice")
	}
	series := ask.Series[0]
	read := profile{map[string]string{}, map[string]int64{}}
	for _, label := range series.Labels {
		if len(label.Name) > 1024 || len(label.Value) > 2048 || read.Labels[label.Name] != "" {
			return nil, fmt.Errorf("bad label %s", label.Name)
		}
		read.Labels[label.Name] = label.Value
	}
	parsed, err := pprof.ParseData(series.Samples[0].RawProfile)
	if err != nil {
		return nil, err
	}
	var unpacked bytes.Buffer
	check(parsed.WriteUncompressed(&unpacked))
	switch {
	case len(read.Labels) > 30 || len(parsed.Sample) > 16_000 || unpacked.Len() > 2<<20:
		return nil, fmt.Errorf("%d labels, %d samples, %d bytes", len(read.Labels), len(parsed.Sample), unpacked.Len())
	case time.Since(time.Unix(0, parsed.TimeNanos)).Abs() > 10*time.Minute:
		return nil, errors.New("outside the window of ingestion")
	case parsed.SampleType[1].Type != "cpu" || parsed.PeriodType.Unit != "nanoseconds":
		return nil, errors.New("not a CPU profile")
	case !b.isFirst(fmt.Sprint(read.Labels, parsed.TimeNanos/1e6)):
		return nil, errors.New("same series and millisecond as another, so a query would skip it")
	}
	for _, sample := range parsed.Sample {
		if len(sample.Location) > 1000 || len(sample.Label) > 0 {
			return nil, fmt.Errorf("%d frames, labels %v", len(sample.Location), sample.Label)
		}
		var names []string
		for _, location := range sample.Location {
			for _, line := range location.Line {
				names = append(names, line.Function.Name)
			}
		}
		slices.Reverse(names)
		read.Stacks[strings.Join(names, ";")] += sample.Value[1] / parsed.Period
	}
	return []profile{read}, nil
}

func (b *backend) isFirst(instant string) bool {
	b.Lock()
	defer b.Unlock()
	seen := b.instants[instant]
	b.instants[instant] = true
	return !seen
}

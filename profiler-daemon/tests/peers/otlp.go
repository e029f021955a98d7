package main

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
)

type collector struct {
	pprofileotlp.UnimplementedGRPCServer
	backend *backend
}

// rejecting is the key of a context's value.
type rejecting struct{}

func rejection() pprofileotlp.ExportResponse {
	reply := pprofileotlp.NewExportResponse()
	reply.PartialSuccess().SetRejectedProfiles(1)
	reply.PartialSuccess().SetErrorMessage("no room")
	return reply
}

func (c *collector) Export(ctx context.Context, ask pprofileotlp.ExportRequest) (pprofileotlp.ExportResponse, error) {
	if ctx.Value(rejecting{}) == true {
		return rejection(), nil
	}
	return pprofileotlp.NewExportResponse(), c.backend.accept(readExport(ask.Profiles()))
}

func (b *backend) exportOverHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Content-Type") != "application/x-protobuf" || r.Header.Get("Content-Encoding") != "gzip" {
		http.Error(w, b.accept(nil, errors.New("wrong headers")).Error(), http.StatusUnsupportedMediaType)
		return
	}
	ask := pprofileotlp.NewExportRequest()
	check(ask.UnmarshalProto(must(io.ReadAll(must(gzip.NewReader(r.Body))))))
	if err := b.accept(readExport(ask.Profiles())); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/x-protobuf")
	w.Write(must(pprofileotlp.NewExportResponse().MarshalProto()))
}

// readExport gives one profile for each sample. Its labels are the attributes of its resource, of the sample
// itself, and of the mapping of its root. An index out of range panics, which the tests notice.
func readExport(all pprofile.Profiles) ([]profile, error) {
	tables := all.Dictionary()
	text := func(index int32) string { return tables.StringTable().At(int(index)) }
	attributes := func(indices pcommon.Int32Slice, into map[string]string) map[string]string {
		for _, index := range indices.All() {
			attribute := tables.AttributeTable().At(int(index))
			into[text(attribute.KeyStrindex())] = attribute.Value().AsString()
		}
		return into
	}
	if text(0) != "" || !tables.MappingTable().At(0).Equal(pprofile.NewMapping()) ||
		!tables.LocationTable().At(0).Equal(pprofile.NewLocation()) ||
		!tables.FunctionTable().At(0).Equal(pprofile.NewFunction()) ||
		!tables.LinkTable().At(0).Equal(pprofile.NewLink()) ||
		!tables.AttributeTable().At(0).Equal(pprofile.NewKeyValueAndUnit()) ||
		!tables.StackTable().At(0).Equal(pprofile.NewStack()) {
		return nil, errors.New("a table does not begin with its empty entry")
	}
	var read []profile
	for _, resource := range all.ResourceProfiles().All() {
		one := resource.ScopeProfiles().At(0).Profiles().At(0)
		kind := text(one.SampleType().TypeStrindex()) + ":" + text(one.SampleType().UnitStrindex()) + ":" +
			text(one.PeriodType().TypeStrindex()) + ":" + text(one.PeriodType().UnitStrindex())
		if kind != "samples:count:cpu:nanoseconds" || one.Period() != 1_000_000_000/997 || one.ProfileID().IsEmpty() ||
			one.DurationNano() == 0 || time.Since(one.Time().AsTime()).Abs() > 10*time.Minute {
			return nil, errors.New("not a recent CPU profile at the tests' rate: " + kind)
		}
		for _, sample := range one.Samples().All() {
			labels := attributes(sample.AttributeIndices(), map[string]string{})
			for name, value := range resource.Resource().Attributes().All() {
				labels[name] = value.AsString()
			}
			var names []string
			for _, index := range tables.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
				location := tables.LocationTable().At(int(index))
				attributes(tables.MappingTable().At(int(location.MappingIndex())).AttributeIndices(), labels)
				suffix := ""
				if attributes(location.AttributeIndices(), map[string]string{})["profile.frame.type"] == "kernel" {
					suffix = "_[k]"
				}
				for _, line := range location.Lines().All() {
					names = append(names, text(tables.FunctionTable().At(int(line.FunctionIndex())).NameStrindex())+suffix)
				}
			}
			names = append(names, labels["process.executable.name"])
			slices.Reverse(names)
			read = append(read, profile{labels, map[string]int64{strings.Join(names, ";"): sample.Values().At(0)}})
		}
	}
	return read, nil
}

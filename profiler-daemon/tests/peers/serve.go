package main

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/grafana/pyroscope/api/gen/proto/go/push/v1/pushv1connect"
	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	_ "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
)

// askedWait is far above the daemon's own first pauses.
const askedWait = 3 * time.Second

// profile is one that was accepted.
type profile struct {
	Labels map[string]string `json:"labels"`
	// Folded stacks, with their time in periods.
	Stacks map[string]int64 `json:"stacks"`
}

// attempt is a request, whatever became of it.
type attempt struct {
	Path    string            `json:"path"`
	Headers map[string]string `json:"headers"`
	Seconds float64           `json:"seconds"`
}

// backend is all that the server knows.
type backend struct {
	sync.Mutex
	mode     string
	started  time.Time
	instants map[string]bool
	Profiles []profile `json:"profiles"`
	Attempts []attempt `json:"attempts"`
	// What was wrong with the requests.
	Faults []string `json:"faults"`
}

// serve prints its two addresses. It answers each line of its input with all that it knows, and takes a
// line that is not empty as its new mode.
func serve(certificate []string) {
	b := &backend{started: time.Now(), instants: map[string]bool{}}
	web, rpc := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	routes := http.NewServeMux()
	routes.Handle(pushv1connect.NewPusherServiceHandler(b))
	routes.HandleFunc("POST /v1development/profiles", b.exportOverHTTP)
	server := &http.Server{Handler: b.troubleHTTP(routes)}
	options := []grpc.ServerOption{grpc.UnaryInterceptor(b.troubleGRPC)}
	if len(certificate) == 2 {
		options = append(options, grpc.Creds(must(credentials.NewServerTLSFromFile(certificate[0], certificate[1]))))
		go server.ServeTLS(web, certificate[0], certificate[1])
	} else {
		go server.Serve(web)
	}
	grpcServer := grpc.NewServer(options...)
	pprofileotlp.RegisterGRPCServer(grpcServer, &collector{backend: b})
	go grpcServer.Serve(rpc)

	say([]string{web.Addr().String(), rpc.Addr().String()})
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		b.Lock()
		if lines.Text() != "" {
			b.mode = lines.Text()
		}
		say(b)
		b.Unlock()
	}
}

// note records a request, and returns how to treat it. Any word that the caller does not know means "well".
func (b *backend) note(path string, headers map[string][]string) (mode, authorization string) {
	b.Lock()
	defer b.Unlock()
	flat := map[string]string{}
	for name, values := range headers {
		flat[strings.ToLower(name)] = strings.Join(values, ",")
	}
	b.Attempts = append(b.Attempts, attempt{path, flat, time.Since(b.started).Seconds()})
	if wanted, ok := strings.CutPrefix(b.mode, "require "); ok && flat["authorization"] != wanted {
		return "unauthorized", flat["authorization"]
	}
	return b.mode, ""
}

// accept keeps the profiles of a request, or its fault.
func (b *backend) accept(profiles []profile, fault error) error {
	b.Lock()
	defer b.Unlock()
	if fault != nil {
		b.Faults = append(b.Faults, fault.Error())
	} else {
		b.Profiles = append(b.Profiles, profiles...)
	}
	return fault
}

func (b *backend) troubleHTTP(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch mode, authorization := b.note(r.URL.Path, r.Header); mode {
		case "unauthorized":
			http.Error(w, "who is "+authorization, http.StatusUnauthorized)
		case "down":
			panic(http.ErrAbortHandler)
		case "throttle":
			w.Header().Set("Retry-After", strings.TrimSuffix(askedWait.String(), "s"))
			http.Error(w, "too much", http.StatusTooManyRequests)
		case "refuse":
			http.Error(w, "not for me\x1b[2J", http.StatusBadRequest)
		case "fail":
			http.Error(w, "broken", http.StatusInternalServerError)
		case "redirect":
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case "hang":
			select {}
		case "flood":
			w.WriteHeader(http.StatusBadRequest)
			for err := error(nil); err == nil; {
				_, err = w.Write([]byte(strings.Repeat("x", 4096)))
			}
		case "reject":
			w.Header().Set("Content-Type", "application/x-protobuf")
			w.Write(must(rejection().MarshalProto()))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func (b *backend) troubleGRPC(ctx context.Context, ask any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	headers, _ := metadata.FromIncomingContext(ctx)
	switch mode, authorization := b.note(info.FullMethod, headers); mode {
	case "unauthorized":
		return nil, status.Error(codes.Unauthenticated, "who is "+authorization)
	case "down":
		return nil, status.Error(codes.Unavailable, "down")
	case "throttle":
		delay := &errdetails.RetryInfo{RetryDelay: durationpb.New(askedWait)}
		return nil, must(status.New(codes.ResourceExhausted, "too much").WithDetails(delay)).Err()
	case "refuse":
		return nil, status.Error(codes.InvalidArgument, "not for me\x1b[2J")
	case "hang":
		select {}
	default:
		return next(context.WithValue(ctx, rejecting{}, mode == "reject"), ask)
	}
}

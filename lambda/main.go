// Command lambda is the function: the bootstrap of a provided.al2023 package.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-lambda-go/lambdacontext"
	"k8s.io/klog/v2"

	"github.com/offramp/offramp/handler"
)

func main() {
	log := slog.New(slog.NewJSONHandler(os.Stdout, nil))
	// client-go would repeat, without a count, errors that it also returns.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))

	tuneGarbageCollector()
	limitThreads()

	h, err := handler.New(context.Background(), handler.Options{Environ: os.Environ(), Log: log, Metrics: os.Stdout})
	if err != nil {
		log.Error("could not start", "error", err)
		// An exit would tell the caller only that the runtime had exited.
		lambda.Start(func() error { return fmt.Errorf("could not start: %w", err) })
		return
	}
	lambda.Start(h)
}

// tuneGarbageCollector makes collections rarer than by default, since CPU is scarcer than memory. It also sets a memory
// limit below Lambda's, which leaves room for the executable and the runtime. GOGC and GOMEMLIMIT take precedence.
func tuneGarbageCollector() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(150)
	}
	if megabytes := int64(lambdacontext.MemoryLimitInMB); megabytes > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit((megabytes - max(megabytes/8, 48)) << 20)
	}
}

// megabytesPerCPU is the memory for which Lambda grants a whole vCPU.
const megabytesPerCPU = 1769

// limitThreads fits the scheduler to the function's share of a CPU. The machine may have more
// cores, and threads that wake each other would use up the share. GOMAXPROCS takes precedence.
func limitThreads() {
	if megabytes := lambdacontext.MemoryLimitInMB; megabytes > 0 && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 1+(megabytes-1)/megabytesPerCPU))
	}
}

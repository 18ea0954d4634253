// Command server is the only program in the image that the real nodes run.
// With no address it waits for SIGTERM, which is all that a pod's pause container has to do.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// work is how long each request takes, so that some are always in flight.
const work = 20 * time.Millisecond

func main() {
	address := flag.String("listen", "", "the address to serve HTTP on")
	startup := flag.Duration("startup", 0, "how long to wait before listening")
	flag.Parse()
	log.SetFlags(log.Lmicroseconds)

	terminated, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	if *address == "" {
		<-terminated.Done()
		return
	}
	select {
	case <-time.After(*startup):
	case <-terminated.Done():
		return
	}
	if err := serve(terminated, *address); err != nil {
		log.Fatal(err)
	}
}

// serve answers each request with the pod's name. It shuts down as most servers do:
// at SIGTERM it stops listening at once, and finishes the requests that are in flight.
func serve(terminated context.Context, address string) error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	server := &http.Server{
		Addr:              address,
		ReadHeaderTimeout: time.Minute,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			time.Sleep(work)
			fmt.Fprint(w, pod)
		}),
	}
	finished := make(chan error)
	context.AfterFunc(terminated, func() {
		log.Print("SIGTERM")
		finished <- server.Shutdown(context.Background())
	})
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return <-finished
}

package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"time"

	"github.com/offramp/offramp/internal/routes"
)

const usage = `Usage: route-purge [flags]

Removes a routing protocol's routes, IPv4 and IPv6, but never a default route,
and prints a summary as one line of JSON, also when it fails.

  --proto PROTO       a name or a number; repeatable (default bird)
  --table TABLE       main, all, local, default or a number (default main)
  --force             allow kernel, boot, static, ra and dhcp, which a host needs
  --dry-run           count the routes and change nothing
  --pause-bird        first disable BIRD's kernel protocols, so the routes stay away
  --resume-bird       undo --pause-bird, and remove nothing
  --bird-socket PATH  BIRD's control socket; repeatable
                      (default /var/run/calico/bird.ctl and bird6.ctl)
  --timeout DURATION  stop deleting after this long (default 1m)
  --version           print the version

Exit codes:
  0  done; a warning says so if a running BIRD will put the routes back
  1  failed for another reason than those below
  2  wrong usage
  3  CAP_NET_ADMIN is missing
  4  the timeout ran out
  5  routes remain: the kernel refused, or something keeps adding them
`

type settings struct {
	routes.Options
	timeout    time.Duration
	force      bool
	resumeBird bool
	version    bool
}

func parseFlags(args []string) (settings, error) {
	s := settings{Options: routes.Options{Table: routes.MainTable}}
	flags := flag.NewFlagSet("route-purge", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.Func("proto", "", func(text string) error {
		protocol, err := routes.ParseProtocol(text)
		s.Protocols = append(s.Protocols, protocol)
		return err
	})
	flags.Func("table", "", func(text string) (err error) {
		s.Table, err = routes.ParseTable(text)
		return err
	})
	flags.Func("bird-socket", "", func(path string) error {
		if path == "" {
			return errors.New("the path is empty")
		}
		s.BirdSockets = append(s.BirdSockets, path)
		return nil
	})
	flags.BoolVar(&s.force, "force", false, "")
	flags.BoolVar(&s.DryRun, "dry-run", false, "")
	flags.BoolVar(&s.PauseBird, "pause-bird", false, "")
	flags.BoolVar(&s.resumeBird, "resume-bird", false, "")
	flags.DurationVar(&s.timeout, "timeout", time.Minute, "")
	flags.BoolVar(&s.version, "version", false, "")

	if err := flags.Parse(args); err != nil {
		return s, err
	}
	if flags.NArg() > 0 {
		return s, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if err := s.check(); err != nil {
		return s, err
	}
	if len(s.Protocols) == 0 {
		s.Protocols = []routes.Protocol{routes.Bird}
	}
	if len(s.BirdSockets) == 0 {
		s.BirdSockets = routes.CalicoSockets()
	}
	return s, nil
}

func (s settings) check() error {
	if s.timeout <= 0 {
		return fmt.Errorf("--timeout must be positive, not %s", s.timeout)
	}
	if s.resumeBird && (s.PauseBird || s.DryRun || s.force || len(s.Protocols) > 0 || s.Table != routes.MainTable) {
		return errors.New("--resume-bird removes nothing, and goes only with --bird-socket and --timeout")
	}
	for _, protocol := range s.Protocols {
		if protocol.Essential() && !s.force {
			return fmt.Errorf("a host needs its routes of protocol %s; --force removes them anyway", protocol)
		}
	}
	return nil
}

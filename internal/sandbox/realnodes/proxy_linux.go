package realnodes

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/offramp/offramp/internal/sandbox/controlplane"
	"github.com/offramp/offramp/internal/sandbox/journal"
)

// Like a Network Load Balancer, the proxy passes on TCP connections and tries none twice. Without health
// checks, a node gets traffic for exactly as long as it is registered.
const (
	proxyConfiguration = `global
	nbthread 1
	maxconn 1500
	stats socket %s level admin
listen nodes
	bind %s
	mode tcp
	balance roundrobin
	retries 0
	timeout connect 10s
	timeout client 5m
	timeout server 5m
	timeout check 5s
	option httpchk GET /healthz
`
	proxyChecks = "\tdefault-server check port %d inter 1s rise 2 fall 2\n"
	proxyServer = "\tserver %s %s:%d disabled\n"
)

// Proxy is HAProxy in front of one NodePort. It carries the traffic of one of the sandbox's load balancers.
type Proxy struct {
	// Address is where clients connect.
	Address string
	process *controlplane.Process
	socket  string
}

// StartProxy starts a proxy that knows the cluster's present nodes, and uses none of them until Follow.
// healthPort, if set, is where it checks their health, as a load balancer does under traffic policy Local.
func (c *Cluster) StartProxy(ctx context.Context, nodePort, healthPort int) (*Proxy, error) {
	dir, err := os.MkdirTemp(c.state, "proxy-")
	if err != nil {
		return nil, err
	}
	address, err := controlplane.FreeAddress()
	if err != nil {
		return nil, err
	}
	p := &Proxy{Address: address.String(), socket: filepath.Join(dir, "admin")}
	configuration := fmt.Sprintf(proxyConfiguration, p.socket, p.Address)
	if healthPort != 0 {
		configuration += fmt.Sprintf(proxyChecks, healthPort)
	}
	for _, n := range c.Nodes() {
		configuration += fmt.Sprintf(proxyServer, n.Instance, n.Address, nodePort)
	}
	if err := os.WriteFile(filepath.Join(dir, "haproxy.cfg"), []byte(configuration), 0o600); err != nil {
		return nil, err
	}
	p.process, err = controlplane.StartTool(dir, "haproxy", nil, "-db", "-f", "haproxy.cfg")
	if err != nil {
		return nil, err
	}
	if err := p.process.Await(ctx, func() error { return p.command("clear counters") }); err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

// Follow applies what the journal says of a load balancer's targets, until ctx ends. A deregistered
// node gets no new connection, and loses those that it still has when its deregistration delay is over.
func (p *Proxy) Follow(ctx context.Context, j *journal.Journal, balancer string) error {
	for seen := 0; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		for _, fact := range j.Since(seen) {
			seen++
			if fact.Detail != balancer {
				continue
			}
			if err := p.apply(fact); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Proxy) apply(fact journal.Fact) error {
	server := "server nodes/" + fact.Subject
	switch fact.Kind {
	case journal.Registered:
		return p.command("set " + server + " state ready")
	case journal.Deregistered:
		return p.command("set " + server + " state drain")
	case journal.Drained:
		return p.command("shutdown sessions " + server)
	default:
		return nil
	}
}

// Healthy says of each instance whether it passes its health checks.
func (p *Proxy) Healthy() (map[string]bool, error) {
	const name, state, running = 3, 5, "2"
	output, err := p.ask("show servers state nodes")
	healthy := map[string]bool{}
	for line := range strings.Lines(output) {
		if fields := strings.Fields(line); len(fields) > state && fields[0] != "#" {
			healthy[fields[name]] = fields[state] == running
		}
	}
	return healthy, err
}

// command sends HAProxy a command that has no output unless it fails.
func (p *Proxy) command(line string) error {
	output, err := p.ask(line)
	if complaint := strings.TrimSpace(output); complaint != "" {
		return fmt.Errorf("HAProxy refused %q: %s", line, complaint)
	}
	return err
}

func (p *Proxy) ask(line string) (string, error) {
	conn, err := net.Dial("unix", p.socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if _, err := fmt.Fprintln(conn, line); err != nil {
		return "", err
	}
	output, err := io.ReadAll(conn)
	return string(output), err
}

// Stop ends the proxy.
func (p *Proxy) Stop() { p.process.Stop() }

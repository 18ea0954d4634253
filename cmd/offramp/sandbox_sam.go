package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"runtime"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/offramp/offramp/internal/config"
	"github.com/offramp/offramp/internal/sandbox/cloud"
	"github.com/offramp/offramp/internal/sandbox/demo"
)

// localBuildDir keeps a build for this machine apart from the one that `sam deploy` would take.
const localBuildDir = ".aws-sam/local"

// containerAccess is how the container of `sam local invoke` reaches the sandbox. The zero value means that it can't.
type containerAccess struct {
	address netip.Addr
	// hostname is empty if the container uses the address itself.
	hostname string
}

func parseContainerAccess(listen, hostname string) (containerAccess, error) {
	if listen == "" && hostname == "" {
		return containerAccess{}, nil
	}
	address, err := netip.ParseAddr(cmp.Or(listen, "127.0.0.1"))
	address = address.Unmap()
	hostname = strings.ToLower(hostname)
	_, notAnAddress := netip.ParseAddr(hostname)
	switch {
	case err != nil || address.Zone() != "" || address.IsMulticast():
		return containerAccess{}, fmt.Errorf("--listen %q is not an IP address of this machine with no port, such as 172.17.0.1", listen)
	case address.IsUnspecified():
		return containerAccess{}, fmt.Errorf("--listen %s would open the sandbox to every network: "+
			"give the one address that containers reach, such as 172.17.0.1", listen)
	case hostname == "" && address.IsLoopback():
		return containerAccess{}, fmt.Errorf("--listen %s is loopback, and a container has its own: "+
			"give the address of Docker's bridge, or with Docker Desktop give --hostname host.docker.internal", listen)
	case hostname == "localhost":
		return containerAccess{}, fmt.Errorf("--hostname %s is the container itself: give a name such as host.docker.internal", hostname)
	case hostname != "" && (notAnAddress == nil || validation.IsDNS1123Subdomain(hostname) != nil):
		return containerAccess{}, fmt.Errorf("--hostname %q is not a DNS name with no port, such as host.docker.internal", hostname)
	}
	return containerAccess{address, hostname}, nil
}

func (c containerAccess) wanted() bool { return c.address.IsValid() }

// expose opens the stage to containers, and returns their endpoint and their env file.
func (c containerAccess) expose(stage *demo.Stage) (endpoint string, envFile []byte, err error) {
	if endpoint, err = stage.Expose(c.address, cmp.Or(c.hostname, c.address.String())); err != nil {
		return "", nil, err
	}
	return endpoint, bytes.ReplaceAll(stage.EnvFile(), []byte(strconv.Quote(stage.Endpoint)), []byte(strconv.Quote(endpoint))), nil
}

// introduce prints the SAM commands that work on the sandbox, or how to get them.
func (c containerAccess) introduce(w io.Writer, s served) {
	if !c.wanted() {
		fmt.Fprint(w, "A container can't reach this sandbox. For sam local invoke, start it with\n"+
			"--listen and the address of Docker's bridge, usually 172.17.0.1, or under\n"+
			"Docker Desktop with --hostname host.docker.internal.\n\n")
		return
	}
	// An image of another architecture would need QEMU.
	arch := strings.Replace(runtime.GOARCH, "amd64", "x86_64", 1)
	var addHost string
	switch {
	case c.address.IsLoopback():
		addHost = " --add-host " + c.hostname + ":host-gateway"
	case c.hostname != "":
		addHost = " --add-host " + c.hostname + ":" + c.address.String()
	}
	fmt.Fprintf(w, "Or in a container, which reaches the sandbox at %s. In offramp's checkout:\n\n", s.SAMEndpoint)
	fmt.Fprintf(w, "  FUNCTION_ARCH=%s sam build --build-dir %s\n", arch, localBuildDir)
	fmt.Fprintf(w, "  %s \\\n    sam local invoke %s --template %s/template.yaml --parameter-overrides Architecture=%s \\\n",
		demo.Credentials, config.Function, localBuildDir, arch)
	fmt.Fprintf(w, "    --region %s%s --env-vars %s --event %s\n\n", cloud.Region, addHost, shellWord(s.SAMEnvVars), shellWord(s.Event))
	if c.address.IsLoopback() {
		fmt.Fprint(w, "Docker Desktop forwards that name to this machine's loopback. Docker Engine on Linux doesn't, and needs --listen.\n\n")
	} else {
		fmt.Fprintf(w, "Anybody who can reach %s can read and change the pretend account and cluster.\n\n", c.address)
	}
}

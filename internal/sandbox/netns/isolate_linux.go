package netns

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// currentNamespaces names the namespaces that the helper changes, each in the
// kernel's form, "net:[4026531840]".
func currentNamespaces() ([]string, error) {
	var names []string
	for _, kind := range []string{"net", "mnt"} {
		name, err := os.Readlink("/proc/self/ns/" + kind)
		if err != nil {
			return nil, fmt.Errorf("identifying this process's namespaces: %w", err)
		}
		names = append(names, name)
	}
	return names, nil
}

// checkIsolated stands between a stray environment variable and the host's network.
func checkIsolated(parent []string) error {
	ours, err := currentNamespaces()
	if err != nil {
		return err
	}
	if len(parent) != len(ours) {
		return fmt.Errorf("%s does not name the parent's namespaces: %q", helperVariable, strings.Join(parent, " "))
	}
	for _, name := range ours {
		if slices.Contains(parent, name) {
			return fmt.Errorf("this process is in its parent's namespace, %s", name)
		}
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	for _, each := range interfaces {
		if each.Flags&net.FlagUp != 0 {
			return fmt.Errorf("this network namespace is in use: %s is up", each.Name)
		}
	}
	return nil
}

// hideHost covers the directories that hold BIRD's control sockets, which a
// network namespace alone would leave within reach.
func hideHost() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	var hidden []string
	for _, name := range []string{"/run", "/var/run"} {
		dir, err := filepath.EvalSymlinks(name)
		if errors.Is(err, fs.ErrNotExist) || slices.Contains(hidden, dir) {
			continue
		}
		if err == nil {
			err = unix.Mount("tmpfs", dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755")
		}
		if err != nil {
			return fmt.Errorf("hiding %s: %w", name, err)
		}
		hidden = append(hidden, dir)
	}
	// A container that masks parts of /proc forbids a new one. The old one then
	// serves, with process ids as they are outside.
	_ = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	return nil
}

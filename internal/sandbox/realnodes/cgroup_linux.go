package realnodes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup"

// hierarchy is one tree of cgroups. Cgroup v1 has several, and v2 has one.
type hierarchy struct {
	// controllers are as /proc/self/cgroup lists them, such as "cpu,cpuacct" or "name=systemd". For v2 it is empty.
	controllers string
	// parent is the directory in which the nodes get their cgroups.
	parent string
}

func hierarchies() ([]hierarchy, error) {
	// A v2 cgroup that has processes, as the caller's does, can't pass controllers on. Only the root can.
	if _, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers")); err == nil {
		return []hierarchy{{parent: cgroupRoot}}, nil
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var found []hierarchy
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers := fields[1]
		if controllers == "" {
			continue
		}
		// The nodes stay below the caller's own cgroup, so that its limits hold for them too.
		parent := filepath.Join(cgroupRoot, strings.TrimPrefix(controllers, "name="), fields[2])
		found = append(found, hierarchy{controllers: controllers, parent: parent})
	}
	return found, nil
}

// cgroupPrefix begins the names of the cgroups that belong to one state directory.
func cgroupPrefix(state string) string { return filepath.Base(state) + "-" }

// add makes a cgroup, and moves a process into it.
func (h hierarchy) add(name string, pid int) error {
	dir := filepath.Join(h.parent, name)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	// A new v1 cpuset has no CPU and no memory, and takes no process until it has both.
	if slices.Contains(strings.Split(h.controllers, ","), "cpuset") {
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			inherited, err := os.ReadFile(filepath.Join(h.parent, file))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(dir, file), inherited, 0); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

// removeCgroups removes the cgroups of every node that has run from a state directory.
func removeCgroups(state string) error {
	all, err := hierarchies()
	for _, h := range all {
		dirs, _ := filepath.Glob(filepath.Join(h.parent, cgroupPrefix(state)+"*"))
		for _, dir := range dirs {
			err = errors.Join(err, removeCgroup(dir))
		}
	}
	return err
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	// A cgroup is busy for a moment after its last process has been killed.
	for range 50 {
		err = os.Remove(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		time.Sleep(100 * time.Millisecond)
	}
	return fmt.Errorf("removing a node's cgroup: %w", err)
}

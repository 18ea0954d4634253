package realnodes

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
)

// Image is the one image that every node has. Its entry point is the program in ./server.
const Image = "localhost/server:1"

// writeImage packs a static program as an image, in the format of `docker save`.
func writeImage(path, program string) error {
	binary, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	layer, err := archive(map[string][]byte{"server": binary})
	if err != nil {
		return err
	}
	const config = `{"architecture":%q,"os":"linux","config":{"Entrypoint":["/server"]},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`
	image, err := archive(map[string][]byte{
		"manifest.json": fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, Image),
		"config.json":   fmt.Appendf(nil, config, runtime.GOARCH, sha256.Sum256(layer)),
		"layer.tar":     layer,
	})
	if err != nil {
		return err
	}
	return os.WriteFile(path, image, 0o600)
}

func archive(files map[string][]byte) ([]byte, error) {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for name, content := range files {
		if err := writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(content); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return packed.Bytes(), err
}

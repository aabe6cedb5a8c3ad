package harness

import (
	"fmt"
	"os/exec"
	"testing"
)

// Registry is a real container registry on loopback, with no TLS and no login.
type Registry struct {
	Address string
	Command []string // serves the same images at the same address, for use in another network namespace
}

// StartRegistry starts one that lasts until the test ends.
func StartRegistry(t testing.TB) Registry {
	t.Helper()
	NeedTools(t, "docker-registry")
	address := FreeAddr(t)
	config := fmt.Sprintf("{version: 0.1, storage: {filesystem: {rootdirectory: %q}}, http: {addr: %q}}", t.TempDir(), address)
	r := Registry{address, []string{"docker-registry", "serve", WriteFile(t, t.TempDir(), "config.yml", config)}}
	Spawn(t, exec.Command(r.Command[0], r.Command[1:]...))
	Eventually(t, "the registry", func() bool {
		_, err := Get("http://" + address + "/v2/")
		return err == nil
	})
	return r
}

//go:build s3

// These tests need SeaweedFS's weed on the PATH. scripts/s3-test.sh installs it and runs them.

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"tensorfs/internal/test/fixture"
)

const dummyKey, dummySecret = "dummy-key", "dummy-secret"

// startS3 starts a server on loopback with the bucket "models", and points the environment at it.
func startS3(t *testing.T) (put func(key string, data []byte) error) {
	dir := t.TempDir()
	users := fmt.Appendf(nil, `{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}],
		"actions": ["Admin", "Read", "List", "Write"]}]}`, dummyKey, dummySecret)
	args := []string{
		"server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=" + dir,
		"-s3.config=" + fixture.Write(t, users, dir, "users.json"), "-s3.port.iceberg=0",
		"-master.volumeSizeLimitMB=64", "-master.electionTimeout=1s", "-volume.max=16", "-volume.minFreeSpace=0",
	}
	var listeners []net.Listener
	for _, flag := range strings.Fields("s3.port s3.port.grpc master.port master.port.grpc volume.port " +
		"volume.port.grpc filer.port filer.port.grpc") {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		listeners = append(listeners, listener)
		args = append(args, fmt.Sprintf("-%s=%d", flag, listener.Addr().(*net.TCPAddr).Port))
	}
	for _, listener := range listeners {
		listener.Close()
	}
	server := exec.Command("weed", args...)
	server.Dir = dir
	check(t, server.Start())
	t.Cleanup(func() { _ = errors.Join(server.Process.Kill(), server.Wait()) })

	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": dummyKey, "AWS_SECRET_ACCESS_KEY": dummySecret, "AWS_REGION": "us-east-1",
		"AWS_ENDPOINT_URL": "http://" + listeners[0].Addr().String(), "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
	settings, err := config.LoadDefaultConfig(t.Context())
	check(t, err)
	client := s3.NewFromConfig(settings, func(o *s3.Options) { o.UsePathStyle, o.RetryMaxAttempts = true, 1 })
	put = func(key string, data []byte) error {
		_, err := client.PutObject(t.Context(), &s3.PutObjectInput{
			Bucket: aws.String("models"), Key: &key, Body: bytes.NewReader(data),
		})
		return err
	}
	await(t, func() bool {
		// If this fails, so does the put.
		_, _ = client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: aws.String("models")})
		return put("ready", []byte("yes")) == nil
	})
	return put
}

func TestS3(t *testing.T) {
	put := startS3(t)

	t.Run("a sharded folder past the first page of its listing", func(t *testing.T) {
		cases := fixture.Cases(t)
		c := cases[slices.IndexFunc(cases, func(c fixture.Case) bool { return c.Name == "safetensors/sharded" })]
		files, _ := filepath.Glob(c.Source + "/*")
		var puts errgroup.Group
		puts.SetLimit(8)
		for i := range 1010 {
			puts.Go(func() error { return put(fmt.Sprint("a b/log", i), nil) })
		}
		for _, path := range files {
			data, err := os.ReadFile(path)
			check(t, errors.Join(err, put("a b/"+filepath.Base(path), data)))
		}
		check(t, puts.Wait())
		c.Source = "s3://models/a b"
		m := mount(t, c.Source)
		checkCase(m, c)
		m.read(".tensorfs/safetensors/config.json")
	})

	t.Run("only what is read, of one version", func(t *testing.T) {
		tensors := vectors(3, 8<<20)
		check(t, put("m", fixture.Safetensors(tensors)))
		m := mount(t, "s3://models/m")
		m.wantBytes("w00.bin", tensors["w00"])
		if fetched := m.status().Network.BytesFetched; fetched < 8<<20 || fetched > 9<<20 {
			t.Errorf("one tensor took %d bytes", fetched)
		}
		tensors["w02"] = tensors["w01"]
		check(t, put("m", fixture.Safetensors(tensors)))
		if _, err := os.ReadFile(m.path("w02.bin")); !errors.Is(err, unix.EIO) {
			t.Errorf("got %v, want EIO", err)
		}
		m.wantRefused("w01.bin", unix.EIO, "replaced")
	})

	t.Run("refusals", func(t *testing.T) {
		wantFailure(t, run(t, binary, "ls", "s3://models/missing"), 3, "s3://models/missing", "check the name")
		t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
		r := run(t, binary, "ls", "s3://models/m")
		wantFailure(t, r, 3, "credentials")
		if strings.Contains(r.stderr, "wrong-secret") || strings.Contains(r.stderr, dummyKey) {
			t.Errorf("a secret shows in %q", r.stderr)
		}
	})
}

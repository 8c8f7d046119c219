package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

// startStore points the environment at a store on loopback, with profile for the AWS configuration.
func startStore(t *testing.T, profile string, handler http.HandlerFunc) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	profile = cmp.Or(profile, "aws_access_key_id = key\naws_secret_access_key = HIDDEN")
	t.Setenv("AWS_CONFIG_FILE", fixture.Write(t, []byte("[default]\n"+profile+"\n"), t.TempDir(), "config"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ENDPOINT_URL", start(t, handler))
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>HIDDEN</Message></Error>", code)
}

func TestS3OutlastsSlowDown(t *testing.T) {
	var requests atomic.Int64
	startStore(t, "", func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1)%6 != 0 {
			refuse(w, http.StatusServiceUnavailable, "SlowDown")
		} else {
			serveData(w, r)
		}
	})
	if err := fetch(t, "s3://b/m"); err != nil {
		t.Error(err)
	}
}

func TestS3PinsTheVersionWhereItMay(t *testing.T) {
	for _, mayReadVersions := range []bool{true, false} {
		var overwritten atomic.Bool
		var refused atomic.Int64
		startStore(t, "", func(w http.ResponseWriter, r *http.Request) {
			switch version := r.URL.Query().Get("versionId"); {
			case version != "" && !mayReadVersions:
				refused.Add(1)
				refuse(w, http.StatusForbidden, "AccessDenied")
				return
			case version != "v1" && overwritten.Load():
				w.Header().Set("ETag", `"two"`)
			}
			w.Header().Set("X-Amz-Version-Id", "v1")
			serveData(w, r)
		})
		object, err := stat(t, "s3://b/m")
		if err != nil || readRange(t, object) != nil {
			t.Fatal(mayReadVersions, err)
		}
		overwritten.Store(true)
		var want error
		if !mayReadVersions {
			want = tensor.ErrChanged
		}
		if err := readRange(t, object); !errors.Is(err, want) || refused.Load() > 1 {
			t.Errorf("versions %t: %v, after %d refusals", mayReadVersions, err, refused.Load())
		}
	}
}

func TestS3SaysWhyItIsForbidden(t *testing.T) {
	for code, want := range map[string]string{
		"InvalidObjectState":         "restore it",
		"SignatureDoesNotMatch":      "credentials",
		"AccessDenied":               "AWS_REQUEST_PAYER",
		"SecondLevelDomainForbidden": "virtual",
	} {
		startStore(t, "", func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusForbidden, code) })
		err := fetch(t, "s3://b/m")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "HIDDEN") {
			t.Errorf("%s: got %v", code, err)
		}
	}
}

func TestS3FindsAFolderUnderAPolicyForItsPrefix(t *testing.T) {
	startStore(t, "", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("prefix") != "models/llama/" {
			refuse(w, http.StatusForbidden, "AccessDenied")
			return
		}
		fmt.Fprint(w, "<ListBucketResult><Contents><Key>models/llama/m</Key></Contents></ListBucketResult>")
	})
	site, name, err := Locate(t.Context(), "s3://b/models/llama", nil, &Traffic{})
	if err != nil || name != "" || site.Address("") != "s3://b/models/llama/" {
		t.Errorf("got %q, %v", name, err)
	}
}

func listStore(t *testing.T, pages map[string]string) (files, folders []string, err error) {
	startStore(t, "", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "<ListBucketResult>%s</ListBucketResult>", pages[r.URL.Query().Get("continuation-token")])
	})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	site, _, err := Locate(ctx, "s3://b/m/", nil, &Traffic{})
	if err != nil {
		return nil, nil, err
	}
	return site.List(ctx, "")
}

const (
	truncated  = "<IsTruncated>true</IsTruncated>"
	toPageNext = truncated + "<NextContinuationToken>next</NextContinuationToken>"
)

func TestS3ListingsAreSorted(t *testing.T) {
	file := func(key string) string { return "<Contents><Key>" + key + "</Key></Contents>" }
	folder := func(prefix string) string { return "<CommonPrefixes><Prefix>" + prefix + "</Prefix></CommonPrefixes>" }
	files, folders, err := listStore(t, map[string]string{
		"":     file("m/") + file("m/z") + folder("m//") + folder("m/run-2/") + toPageNext,
		"next": file("m/a") + folder("m/run/"),
	})
	if got := fmt.Sprintf("%q %q %v", files, folders, err); got != `["a" "z"] ["run" "run-2"] <nil>` {
		t.Error(got)
	}
}

func TestS3RefusesAListingThatCannotBeFinished(t *testing.T) {
	for _, pages := range []map[string]string{{"": truncated}, {"": toPageNext, "next": toPageNext}} {
		if _, _, err := listStore(t, pages); err == nil || !strings.Contains(err.Error(), "ListObjectsV2") {
			t.Errorf("%q: got %v", pages, err)
		}
	}
}

func TestS3PaysOrGoesUnsignedOnlyWhenAsked(t *testing.T) {
	for _, variable := range []string{"AWS_OTHER", "AWS_REQUEST_PAYER", "AWS_NO_SIGN_REQUEST"} {
		startStore(t, "", func(w http.ResponseWriter, r *http.Request) {
			pays := r.Header.Get("X-Amz-Request-Payer") == "requester"
			isSigned := r.Header.Get("Authorization") != ""
			if pays != (variable == "AWS_REQUEST_PAYER") || isSigned == (variable == "AWS_NO_SIGN_REQUEST") {
				t.Errorf("with %s, a %s pays: %t, is signed: %t", variable, r.Method, pays, isSigned)
			}
			serveData(w, r)
		})
		t.Setenv(variable, "true")
		if err := fetch(t, "s3://b/m"); err != nil {
			t.Error(err)
		}
	}
}

func TestS3IsAnonymousOnlyWithoutAnyCredentials(t *testing.T) {
	for profile, want := range map[string]string{
		"region = eu-west-1":               "<nil>",
		"credential_process = exit 7":      "credential_process failed: exit status 7",
		"credential_process = echo HIDDEN": "no valid credentials",
	} {
		startStore(t, profile, serveData)
		if got := fmt.Sprint(fetch(t, "s3://b/m")); !strings.Contains(got, want) || strings.Contains(got, "HIDDEN") {
			t.Errorf("%s: got %s", profile, got)
		}
	}
}

type hostRecorder struct{ host *string }

func (r hostRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	*r.host = request.URL.Host
	return nil, errors.New("nothing is sent")
}

func TestS3AddressingStyle(t *testing.T) {
	for style, want := range map[string]string{
		"virtual": "models.store.example", "path": "store.example", "auto": "store.example",
	} {
		startStore(t, "region = r1\ns3 =\n    max_concurrent_requests = 5\n    addressing_style = "+style, nil)
		t.Setenv("AWS_ENDPOINT_URL", "https://store.example")
		settings, err := loadS3Settings(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var got string
		through := &transport{inner: hostRecorder{&got}, traffic: &Traffic{}}
		models := &bucket{client: settings.client("r1", through), name: "models"}
		o := s3Object{bucket: models, key: "m", tag: aws.String("t")}
		if _, err := o.get(t.Context(), "0-0", nil); err == nil || got != want {
			t.Errorf("%s: asked %q, want %q", style, got, want)
		}
	}
}

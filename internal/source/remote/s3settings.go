package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"gopkg.in/ini.v1"
)

// s3Settings are the SDK's own, and those that it does not read.
type s3Settings struct {
	aws.Config
	anonymous bool
	payer     types.RequestPayer
	style     string // "auto", "path" or "virtual"
}

func loadS3Settings(ctx context.Context) (s s3Settings, err error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(configureForRanges)
	s.Config, err = config.LoadDefaultConfig(ctx, config.WithHTTPClient(client))
	if err != nil {
		return s, fmt.Errorf("the AWS configuration: %w", err)
	}
	if payer := os.Getenv("AWS_REQUEST_PAYER"); strings.EqualFold(payer, "requester") || isTrue(payer) {
		s.payer = types.RequestPayerRequester
	}
	s.style = cmp.Or(os.Getenv("AWS_S3_ADDRESSING_STYLE"), profileStyle(), "auto")
	if s.style != "auto" && s.style != "path" && s.style != "virtual" {
		return s, fmt.Errorf("the S3 addressing_style %q is not auto, path or virtual", s.style)
	}
	s.anonymous = isTrue(os.Getenv("AWS_NO_SIGN_REQUEST"))
	if !s.anonymous {
		_, err = s.Credentials.Retrieve(ctx)
		// The machine's own role is where the SDK looks when nothing is configured.
		s.anonymous = err != nil && aws.IsCredentialsProvider(s.Credentials, (*ec2rolecreds.Provider)(nil))
	}
	if s.anonymous {
		s.Credentials = aws.AnonymousCredentials{}
	} else if err != nil {
		return s, fmt.Errorf("%w; mend that, or set AWS_NO_SIGN_REQUEST=1 for a public bucket", credentialsFailure(err))
	}
	return s, nil
}

// credentialsFailure leaves out what a credential_process printed, which the SDK quotes.
func credentialsFailure(err error) error {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("the AWS profile's credential_process failed: %w", exit)
	} else if errors.As(err, new(*processcreds.ProviderError)) {
		return errors.New("the AWS profile's credential_process gave no valid credentials")
	}
	return fmt.Errorf("the AWS credentials cannot be loaded: %w", withoutAddress(err))
}

// profileStyle returns the addressing_style under "s3 =" in the AWS profile, as the AWS CLI reads it.
func profileStyle() string {
	file, err := ini.LoadSources(ini.LoadOptions{AllowNestedValues: true, Loose: true, SkipUnrecognizableLines: true},
		cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename()))
	if err != nil {
		return "" // the SDK has read it already, and found nothing to object to
	}
	profile := cmp.Or(os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE"), "default")
	for _, section := range []string{"profile " + profile, profile} {
		for _, line := range file.Section(section).Key("s3").NestedValues() {
			if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "addressing_style" {
				return strings.TrimSpace(value)
			}
		}
	}
	return ""
}

func (s s3Settings) client(region string, through *transport) *s3.Client {
	return s3.NewFromConfig(s.Config, func(o *s3.Options) {
		o.Region = region
		o.HTTPClient = through
		// This package does the retrying, as it does for plain HTTP.
		o.Retryer = aws.NopRetryer{}
		o.RetryMaxAttempts = 0
		// Stores other than Amazon's seldom have a host name for each bucket.
		o.UsePathStyle = s.style == "path" || s.style == "auto" && o.BaseEndpoint != nil
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.DisableLogOutputChecksumValidationSkipped = true
	})
}

type roundTripper struct{ aws.HTTPClient }

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r.Do(request) }

// Do lets the SDK send through the transport.
func (t *transport) Do(request *http.Request) (*http.Response, error) { return t.RoundTrip(request) }

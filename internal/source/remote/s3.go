package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// bucket is a prefix of an S3 bucket.
type bucket struct {
	client    *s3.Client
	transport *transport
	anonymous bool
	name      string
	folder    string // empty, or with its final slash
}

func locateS3(ctx context.Context, address string, traffic *Traffic) (Site, string, error) {
	bucketName, key, _ := strings.Cut(address, "/")
	if bucketName == "" {
		return nil, "", errors.New("write it as s3://bucket/key")
	}
	settings, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(tune)))
	if err != nil {
		return nil, "", fmt.Errorf("the AWS configuration: %w", err)
	}
	_, unsigned := settings.Credentials.Retrieve(ctx)
	if unsigned != nil {
		settings.Credentials = aws.AnonymousCredentials{} // the bucket may be public
	}
	b := &bucket{name: bucketName, anonymous: unsigned != nil, transport: &transport{inner: roundTripper{settings.HTTPClient}, traffic: traffic}}
	b.connect(settings, cmp.Or(settings.Region, "us-east-1"))

	name := key[strings.LastIndexByte(key, '/')+1:]
	b.folder = strings.TrimSuffix(key, name)
	err = b.probe(ctx, name)
	if moved, ok := errors.AsType[movedBucket](err); ok {
		b.connect(settings, string(moved))
		err = b.probe(ctx, name)
	}
	if errors.Is(err, fs.ErrNotExist) && name != "" {
		if files, folders, _ := b.List(ctx, name); len(files)+len(folders) > 0 {
			b.folder, name, err = key+"/", "", nil
		}
	}
	return b, name, err
}

type roundTripper struct{ aws.HTTPClient }

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return r.Do(request) }

// Do lets the SDK send through the transport.
func (t *transport) Do(request *http.Request) (*http.Response, error) { return t.RoundTrip(request) }

func (b *bucket) connect(settings aws.Config, region string) {
	b.client = s3.NewFromConfig(settings, func(o *s3.Options) {
		o.Region, o.HTTPClient = region, b.transport
		o.UsePathStyle = o.BaseEndpoint != nil // other stores seldom have a host name for each bucket
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.DisableLogOutputChecksumValidationSkipped = true
	})
}

func (b *bucket) probe(ctx context.Context, name string) (err error) {
	if name == "" {
		_, _, err = b.List(ctx, "")
	} else {
		_, err = b.Stat(ctx, name)
	}
	return err
}

// movedBucket is the region that a bucket is really in.
type movedBucket string

func (m movedBucket) Error() string {
	return fmt.Sprintf("the bucket is in the region %q; set AWS_REGION", string(m))
}

// explain words an error that is left after the SDK's own retries. It keeps none
// of the server's text, which can repeat a key's id.
func (b *bucket) explain(err error) error {
	answered, ok := errors.AsType[*awshttp.ResponseError](err)
	if !ok || answered.Response == nil || answered.HTTPStatusCode() == 0 {
		return b.transport.explain(err)
	}
	response := answered.Response.Response
	region := response.Header.Get("X-Amz-Bucket-Region")
	switch code := response.StatusCode; {
	case region != "" && region != b.client.Options().Region:
		return movedBucket(region)
	case code == http.StatusPreconditionFailed || code == http.StatusRequestedRangeNotSatisfiable:
		return errReplaced
	case code == http.StatusBadRequest:
		return errors.New("the store answers 400 Bad Request; check AWS_REGION, and whether the session's token has expired")
	case code == http.StatusForbidden && b.anonymous:
		return kinded{"access is denied, and no credentials could be loaded; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or check AWS_PROFILE and log in again", fs.ErrPermission}
	case code == http.StatusForbidden:
		return kinded{"access is denied; check the name, and the credentials in AWS_ACCESS_KEY_ID or AWS_PROFILE", fs.ErrPermission}
	case code/100 == 2:
		return transient{error: errors.New("the server's answer was cut short")}
	}
	// The SDK has tried as often as its settings say.
	if failure, mayPass := errors.AsType[transient](refusal(response)); mayPass {
		return fmt.Errorf("%w; try again later, or raise AWS_MAX_ATTEMPTS", failure.error)
	}
	return refusal(response)
}

func (b *bucket) Address(path string) string { return "s3://" + b.name + "/" + b.folder + path }

func (b *bucket) Up() (_ Site, name string) {
	above := *b
	above.folder, name = splitFolder(b.folder)
	return &above, name
}

func (b *bucket) List(ctx context.Context, path string) (files, folders []string, err error) {
	prefix := asFolder(b.folder + path)
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix, Delimiter: aws.String("/")})
	for pages.HasMorePages() {
		page, err := retry(ctx, func(ctx context.Context) (*s3.ListObjectsV2Output, error) {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, b.explain(err)
			}
			return page, nil
		})
		if err != nil {
			return nil, nil, err
		}
		for _, object := range page.Contents {
			if name := strings.TrimPrefix(aws.ToString(object.Key), prefix); name != "" {
				files = append(files, name)
			}
		}
		for _, folder := range page.CommonPrefixes {
			folders = append(folders, strings.TrimSuffix(strings.TrimPrefix(aws.ToString(folder.Prefix), prefix), "/"))
		}
	}
	return files, folders, nil
}

func (b *bucket) Stat(ctx context.Context, path string) (*Object, error) {
	key := b.folder + path
	head, err := retry(ctx, func(ctx context.Context) (*s3.HeadObjectOutput, error) {
		head, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.name, Key: &key})
		if err != nil {
			return nil, b.explain(err)
		}
		return head, nil
	})
	if err != nil {
		return nil, err
	}
	size, tag, modified := aws.ToInt64(head.ContentLength), aws.ToString(head.ETag), aws.ToTime(head.LastModified)
	open := func(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
		span := fmt.Sprintf("%d-%d", offset, offset+length-1)
		got, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: &key, IfMatch: head.ETag, Range: aws.String("bytes=" + span)})
		if err != nil {
			if err = b.explain(err); errors.Is(err, fs.ErrNotExist) {
				err = errReplaced
			}
			return nil, err
		}
		switch byteRange := aws.ToString(got.ContentRange); {
		case aws.ToString(got.ETag) != tag: // not every store heeds If-Match
			err = errReplaced
		case byteRange != fmt.Sprintf("bytes %s/%d", span, size) && (byteRange != "" || length != size):
			err = errNoRanges
		default:
			return got.Body, nil
		}
		got.Body.Close()
		return nil, err
	}
	identity := fmt.Sprintf("s3(%q,%q,%q,%q,%d,%d)", aws.ToString(b.client.Options().BaseEndpoint), b.name, key, tag, size, modified.Unix())
	return &Object{Size: size, ModTime: modified, Identity: identity, open: open}, nil
}

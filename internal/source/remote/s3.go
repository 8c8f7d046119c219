package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// bucket is a prefix of an S3 bucket.
type bucket struct {
	s3Settings
	client    *s3.Client
	transport *transport
	name      string
	folder    string    // empty, or with its final slash
	opened    time.Time // the date of objects that have none
}

func locateS3(ctx context.Context, address string, traffic *Traffic) (Site, string, error) {
	bucketName, key, _ := strings.Cut(address, "/")
	if bucketName == "" {
		return nil, "", errors.New("write it as s3://bucket/key")
	}
	settings, err := loadS3Settings(ctx)
	if err != nil {
		return nil, "", err
	}
	name := key[strings.LastIndexByte(key, '/')+1:]
	b := &bucket{
		s3Settings: settings, transport: &transport{inner: roundTripper{settings.HTTPClient}, traffic: traffic},
		name: bucketName, folder: strings.TrimSuffix(key, name), opened: time.Now(),
	}
	b.client = settings.client(cmp.Or(settings.Region, "us-east-1"), b.transport)
	err = b.probe(ctx, name)
	if moved, ok := errors.AsType[movedBucket](err); ok {
		b.client = settings.client(string(moved), b.transport)
		err = b.probe(ctx, name)
	}
	// A policy for "models/llama/*" denies "models/llama" itself.
	if name != "" && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
		if files, folders, _ := b.List(ctx, name); len(files)+len(folders) > 0 {
			b.folder = key + "/"
			return b, "", nil
		}
	}
	return b, name, err
}

func (b *bucket) probe(ctx context.Context, name string) (err error) {
	if name == "" {
		_, _, err = b.List(ctx, "")
	} else {
		_, err = b.Stat(ctx, name)
	}
	return err
}

func (b *bucket) Address(path string) string { return "s3://" + b.name + "/" + b.folder + path }

func (b *bucket) Up() (_ Site, name string) {
	above := *b
	above.folder, name = splitFolder(b.folder)
	return &above, name
}

var errUnfinishedListing = errors.New("the store gives only a part of the folder's listing, and no way to the rest; " +
	"check that it, and any proxy before it, supports ListObjectsV2")

// List sorts the names itself. S3 sorts a folder with its final slash, and a directory bucket does not sort at all.
func (b *bucket) List(ctx context.Context, path string) (files, folders []string, _ error) {
	prefix := asFolder(b.folder + path)
	input := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &prefix, Delimiter: aws.String("/"), RequestPayer: b.payer}
	var found listing
	for {
		page, err := retry(ctx, func(ctx context.Context) (*s3.ListObjectsV2Output, error) {
			page, err := b.client.ListObjectsV2(ctx, input)
			if err != nil {
				return nil, b.explain(err)
			}
			return page, nil
		})
		if err != nil {
			return nil, nil, err
		}
		for _, object := range page.Contents {
			found.add(prefix, aws.ToString(object.Key))
		}
		for _, folder := range page.CommonPrefixes {
			found.add(prefix, aws.ToString(folder.Prefix)+"/") // whether or not the store has put the slash
		}
		if !aws.ToBool(page.IsTruncated) {
			return sortedSet(found.Files), sortedSet(found.Folders), nil
		}
		next := aws.ToString(page.NextContinuationToken)
		if next == "" || next == aws.ToString(input.ContinuationToken) {
			return nil, nil, errUnfinishedListing
		}
		input.ContinuationToken = &next
	}
}

// An s3Object is pinned by its version, where it has one that may be read, and else by its ETag.
type s3Object struct {
	*bucket
	key      string
	size     int64
	tag      *string
	modified time.Time
	version  atomic.Pointer[string]
}

func (b *bucket) Stat(ctx context.Context, path string) (*Object, error) {
	o := &s3Object{bucket: b, key: b.folder + path}
	_, err := retry(ctx, func(ctx context.Context) (any, error) { return nil, o.describe(ctx) })
	if err != nil {
		return nil, err
	}
	endpoint := aws.ToString(b.client.Options().BaseEndpoint)
	tag := aws.ToString(o.tag)
	identity := fmt.Sprintf("s3(%q,%q,%q,%q,%d,%d)", endpoint, b.name, o.key, tag, o.size, o.modified.Unix())
	if o.tag == nil && o.modified.IsZero() {
		identity += rand.Text() // nothing tells this version from the next
	}
	modified := cmp.Or(o.modified, b.opened)
	return &Object{Size: o.size, ModTime: modified, Identity: identity, Version: tag, open: o.open}, nil
}

func (o *s3Object) describe(ctx context.Context) error {
	head, err := o.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &o.name, Key: &o.key, RequestPayer: o.payer})
	if err == nil && aws.ToInt64(head.ContentLength) > 0 && head.ETag != nil {
		o.pin(*head.ContentLength, head.ETag, head.VersionId, head.LastModified)
		return nil
	}
	// Some stores answer a HEAD badly, and its refusal has no body to say why.
	worthAGet := []int{http.StatusForbidden, http.StatusBadRequest, http.StatusInternalServerError}
	if err != nil && !slices.Contains(worthAGet, statusOf(err)) {
		return o.explain(err)
	}
	got, err := o.get(ctx, "0-0", nil)
	if statusOf(err) == http.StatusRequestedRangeNotSatisfiable {
		return nil // it is empty
	} else if err != nil {
		return o.explain(err)
	}
	got.Body.Close()
	var size int64
	_, err = fmt.Sscanf(aws.ToString(got.ContentRange), "bytes 0-0/%d", &size)
	if err != nil && aws.ToInt64(got.ContentLength) > 0 {
		return errNoRanges
	}
	o.pin(size, got.ETag, got.VersionId, got.LastModified)
	return nil
}

func (o *s3Object) pin(size int64, tag, version *string, modified *time.Time) {
	o.size = size
	o.tag = tag
	o.modified = aws.ToTime(modified)
	if id := aws.ToString(version); id != "" && id != "null" { // "null" is also the id of whatever overwrites it
		o.version.Store(version)
	}
}

func (o *s3Object) get(ctx context.Context, span string, version *string) (*s3.GetObjectOutput, error) {
	return o.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: &o.name, Key: &o.key, RequestPayer: o.payer,
		Range: aws.String("bytes=" + span), IfMatch: o.tag, VersionId: version,
	})
}

func (o *s3Object) open(ctx context.Context, offset, length int64) (body io.ReadCloser, _ error) {
	span := fmt.Sprintf("%d-%d", offset, offset+length-1)
	version := o.version.Load()
	got, err := o.get(ctx, span, version)
	// Reading a version takes a permission of its own.
	if version != nil && statusOf(err) != 0 && !errors.As(o.explain(err), &transient{}) {
		if got, err = o.get(ctx, span, nil); err == nil {
			o.version.Store(nil)
		}
	}
	if err != nil {
		if err = o.explain(err); errors.Is(err, fs.ErrNotExist) {
			err = errReplaced
		}
		return nil, err
	}
	switch byteRange := aws.ToString(got.ContentRange); {
	case aws.ToString(got.ETag) != aws.ToString(o.tag): // not every store heeds If-Match
		err = errReplaced
	case byteRange != fmt.Sprintf("bytes %s/%d", span, o.size) && (byteRange != "" || length != o.size):
		err = errNoRanges
	default:
		body, err = measuredBody(got.Body, *cmp.Or(got.ContentLength, aws.Int64(-1)), length, length)
	}
	if err != nil {
		got.Body.Close()
	}
	return body, err
}

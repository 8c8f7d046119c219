package remote

import (
	"errors"
	"fmt"
	"net/http"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"
)

// movedBucket is the region that a bucket is really in.
type movedBucket string

func (m movedBucket) Error() string {
	return fmt.Sprintf("the bucket is in the region %q; set AWS_REGION", string(m))
}

var (
	errArchived = errors.New("the object is archived, as in Glacier; " +
		"restore it first, with `aws s3api restore-object`")
	errPathStyle = errors.New("the store wants the bucket in the host name; " +
		"set AWS_S3_ADDRESSING_STYLE=virtual, or the profile's addressing_style")
	errBadKeys = denied("the store does not accept the credentials; " +
		"check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	errExpired = errors.New("the session's credentials have expired or are not valid; log in again")
)

// s3Codes has the errors for S3's error codes, where the HTTP status alone would mislead.
var s3Codes = map[string]error{
	"InvalidObjectState":         errArchived,
	"InvalidAccessKeyId":         errBadKeys,
	"SignatureDoesNotMatch":      errBadKeys,
	"ExpiredToken":               errExpired,
	"InvalidToken":               errExpired,
	"RequestTimeTooSkewed":       errors.New("this machine's clock is too far from the store's; set it"),
	"RequestTimeout":             transient{error: errors.New("the store answers RequestTimeout")},
	"NoSuchBucket":               notFound("there is no such bucket; check the name"),
	"SecondLevelDomainForbidden": errPathStyle, // Alibaba
	"PathStyleDomainForbidden":   errPathStyle, // Tencent
	"PathStyleRequestNotAllowed": errPathStyle, // CoreWeave
}

// statusOf returns 0 for a request that got no answer.
func statusOf(err error) int {
	if answered, ok := errors.AsType[*awshttp.ResponseError](err); ok && answered.Response != nil {
		return answered.HTTPStatusCode()
	}
	return 0
}

// explain translates an error of the SDK. It keeps none of the server's text, which can repeat a key's id.
func (b *bucket) explain(err error) error {
	code := statusOf(err)
	if code == 0 {
		return b.transport.explain(err)
	}
	if named, ok := errors.AsType[smithy.APIError](err); ok && s3Codes[named.ErrorCode()] != nil {
		return s3Codes[named.ErrorCode()]
	}
	answered, _ := errors.AsType[*awshttp.ResponseError](err)
	switch region := answered.Response.Header.Get("X-Amz-Bucket-Region"); {
	case region != "" && region != b.client.Options().Region:
		return movedBucket(region)
	case code == http.StatusPreconditionFailed || code == http.StatusRequestedRangeNotSatisfiable:
		return errReplaced
	case code == http.StatusBadRequest:
		return errors.New("the store answers 400 Bad Request; check AWS_REGION and the addressing_style")
	case code == http.StatusForbidden && b.anonymous:
		return denied("access is denied to a request without credentials; " +
			"set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	case code == http.StatusForbidden:
		advice := "access is denied; check the name, " +
			"and what the credentials in AWS_ACCESS_KEY_ID or AWS_PROFILE may read"
		if b.payer == "" {
			advice += "; if the reader pays for this bucket, set AWS_REQUEST_PAYER=requester"
		}
		return denied(advice)
	case code/100 == 2:
		return transient{error: errors.New("the server's answer was cut short")}
	}
	return statusError(answered.Response.Response)
}

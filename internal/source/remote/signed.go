package remote

import (
	"regexp"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
)

// signatures are the known ways to sign a query. Keys such as st and policy can mean
// anything, so they count as a signature only beside all the keys that mark its scheme.
var signatures = []struct {
	marks []string
	keys  func() *regexp.Regexp
}{
	{ // S3
		marks: []string{"X-Amz-Signature"},
		keys:  lazy.Regexp(`^X-Amz-(Algorithm|Credential|Date|Expires|Security-Token|Signature|SignedHeaders)$`),
	},
	{ // Google
		marks: []string{"X-Goog-Signature"},
		keys:  lazy.Regexp(`^X-Goog-(Algorithm|Credential|Date|Expires|Signature|SignedHeaders)$`),
	},
	{ // S3, version 2
		marks: []string{"AWSAccessKeyId", "Signature"},
		keys:  lazy.Regexp(`^(AWSAccessKeyId|Expires|Signature|x-amz-security-token)$`),
	},
	{ // Google, version 2
		marks: []string{"GoogleAccessId", "Signature"},
		keys:  lazy.Regexp(`^(GoogleAccessId|Expires|Signature)$`),
	},
	{ // CloudFront
		marks: []string{"Key-Pair-Id", "Signature"},
		keys:  lazy.Regexp(`^(Key-Pair-Id|Expires|Policy|Signature)$`),
	},
	{ // Azure
		marks: []string{"sv", "sig"},
		keys:  lazy.Regexp(`^(sig|st|se|skt|ske)$`),
	},
}

// unsigned returns the part of a query that may say which object is meant.
// It does not parse the query, as net/url drops the pairs that it finds malformed.
func unsigned(query string) string {
	pairs := strings.Split(query, "&")
	lacks := func(key string) bool { return !strings.Contains("&"+query, "&"+key+"=") }
	for _, scheme := range signatures {
		if !slices.ContainsFunc(scheme.marks, lacks) {
			pairs = slices.DeleteFunc(pairs, func(pair string) bool {
				key, _, _ := strings.Cut(pair, "=")
				return scheme.keys().MatchString(key)
			})
		}
	}
	return strings.Join(pairs, "&")
}

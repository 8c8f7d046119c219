package remote

import (
	"regexp"
	"slices"
	"strings"
)

// signatures are the known ways to sign a query. Keys such as st and policy can mean
// anything, so they count as a signature only beside all the keys that mark its scheme.
var signatures = []struct {
	marks []string
	keys  *regexp.Regexp
}{
	{[]string{"X-Amz-Signature"}, regexp.MustCompile(`^X-Amz-(Algorithm|Credential|Date|Expires|Security-Token|Signature|SignedHeaders)$`)},
	{[]string{"X-Goog-Signature"}, regexp.MustCompile(`^X-Goog-(Algorithm|Credential|Date|Expires|Signature|SignedHeaders)$`)},
	{[]string{"AWSAccessKeyId", "Signature"}, regexp.MustCompile(`^(AWSAccessKeyId|Expires|Signature|x-amz-security-token)$`)},
	{[]string{"GoogleAccessId", "Signature"}, regexp.MustCompile(`^(GoogleAccessId|Expires|Signature)$`)},
	{[]string{"Key-Pair-Id", "Signature"}, regexp.MustCompile(`^(Key-Pair-Id|Expires|Policy|Signature)$`)}, // CloudFront
	{[]string{"sv", "sig"}, regexp.MustCompile(`^(sig|st|se|skt|ske)$`)},                                   // Azure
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
				return scheme.keys.MatchString(key)
			})
		}
	}
	return strings.Join(pairs, "&")
}

package serve

import (
	"encoding/base64"
	"encoding/xml"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"tensorfs/internal/vfs"
)

const (
	s3Namespace = "http://s3.amazonaws.com/doc/2006-03-01/"
	s3Time      = "2006-01-02T15:04:05.000Z"
	maxPageSize = 1000
)

// listParameters are those of ListObjects and ListObjectsV2. Any other one asks for another call, such as "?acl".
var listParameters = []string{
	"list-type", "prefix", "delimiter", "max-keys", "encoding-type", "marker", "continuation-token", "start-after",
	"fetch-owner", "x-id", "AWSAccessKeyId", "Signature", "Expires",
}

// serveBucket answers HeadBucket, GetBucketLocation and both versions of ListObjects.
func (h *handler) serveBucket(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	if r.Method == http.MethodHead {
		return nil
	}
	if query.Has("location") {
		writeXML(w, http.StatusOK, struct {
			XMLName   xml.Name `xml:"LocationConstraint"`
			Namespace string   `xml:"xmlns,attr"`
		}{Namespace: s3Namespace})
		return nil
	}
	for parameter := range maps.Keys(query) {
		if !slices.Contains(listParameters, parameter) && !strings.HasPrefix(parameter, "X-Amz-") {
			return newError(http.StatusNotImplemented, "NotImplemented",
				"only the calls that list and read objects work")
		}
	}
	return h.listObjects(w, r, query)
}

// listResult has the elements of both versions of the call.
type listResult struct {
	XMLName      xml.Name `xml:"ListBucketResult"`
	Namespace    string   `xml:"xmlns,attr"`
	Name         string
	Prefix       string
	Delimiter    string `xml:",omitempty"`
	MaxKeys      int
	EncodingType string `xml:",omitempty"`
	IsTruncated  bool

	Marker                string `xml:",omitempty"`
	NextMarker            string `xml:",omitempty"`
	StartAfter            string `xml:",omitempty"`
	ContinuationToken     string `xml:",omitempty"`
	NextContinuationToken string `xml:",omitempty"`
	KeyCount              int

	Contents       []object
	CommonPrefixes []commonPrefix
}

type object struct {
	Key          string
	LastModified string
	ETag         string
	Size         int64
	StorageClass string
}

type commonPrefix struct{ Prefix string }

func invalidArgument(name string) error {
	return newError(http.StatusBadRequest, "InvalidArgument", name+" is not valid")
}

func parseKeyQuery(query url.Values) (q keyQuery, pageSize int, err error) {
	q = keyQuery{
		prefix: query.Get("prefix"), delimiter: query.Get("delimiter"),
		after: max(query.Get("marker"), query.Get("start-after")),
	}
	if token := query.Get("continuation-token"); token != "" {
		after, err := base64.RawURLEncoding.DecodeString(token)
		if err != nil {
			return q, 0, invalidArgument("continuation-token")
		}
		q.after = string(after)
	}
	if !query.Has("max-keys") {
		return q, maxPageSize, nil
	}
	pageSize, err = strconv.Atoi(query.Get("max-keys"))
	if err != nil || pageSize < 0 {
		return q, 0, invalidArgument("max-keys")
	}
	return q, min(pageSize, maxPageSize), nil
}

func (h *handler) listObjects(w http.ResponseWriter, r *http.Request, query url.Values) error {
	q, pageSize, err := parseKeyQuery(query)
	if err != nil {
		return err
	}
	result := listResult{Namespace: s3Namespace, Name: h.name, MaxKeys: pageSize}
	encode := func(key string) string { return key }
	if query.Get("encoding-type") == "url" {
		result.EncodingType = "url"
		encode = escapeKey
	}
	result.Prefix, result.Delimiter = encode(q.prefix), encode(q.delimiter)
	result.Marker, result.StartAfter = encode(query.Get("marker")), encode(query.Get("start-after"))
	result.ContinuationToken = query.Get("continuation-token")

	var last string
	for found, err := range h.listings.keys(r.Context(), q) {
		if err != nil {
			return err
		}
		if result.KeyCount == pageSize {
			result.IsTruncated = pageSize > 0
			break
		}
		result.KeyCount++
		last = found.key
		if found.isPrefix {
			result.CommonPrefixes = append(result.CommonPrefixes, commonPrefix{Prefix: encode(found.key)})
			continue
		}
		info, err := h.fs.Stat(r.Context(), vfs.Ref{Path: found.key})
		if err != nil {
			return err
		}
		result.Contents = append(result.Contents, object{
			Key: encode(found.key), ETag: h.etag(info), Size: info.Size, StorageClass: "STANDARD",
			LastModified: info.ModTime.UTC().Truncate(time.Second).Format(s3Time), // as exact as Last-Modified
		})
	}
	if result.IsTruncated && query.Get("list-type") == "2" {
		result.NextContinuationToken = base64.RawURLEncoding.EncodeToString([]byte(last))
	} else if result.IsTruncated {
		result.NextMarker = encode(last)
	}
	writeXML(w, http.StatusOK, result)
	return nil
}

// escapeKey escapes all but slashes. A space becomes %20, which every client decodes, and not "+".
func escapeKey(key string) string {
	return strings.NewReplacer("%2F", "/", "+", "%20").Replace(url.QueryEscape(key))
}

package remote

import (
	"os"
	"strings"

	"tensorfs/internal/lazy"
)

var (
	publicHub = lazy.Regexp(`(?i)^(https?://)?(www\.)?(huggingface\.co|hf\.co)/`)
	// A page's path: a repository, or a folder or file in it. Downloads have "resolve" in place of "tree" or "blob".
	hubPage = lazy.Regexp(`^((?:datasets/|spaces/)?[\w.-]+/[\w.-]+)(?:/(?:tree|blob)/([^/]+)(/.*?)?)?/?$`)
	hubName = lazy.Regexp(`^\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?$`)
)

// IsPublicPage reports whether location is a page of huggingface.co, which is never a model.
func IsPublicPage(location string) bool {
	return IsAddress(location) && publicHub().MatchString(location) && HubAddressFor(location) != ""
}

// HubAddressFor returns the hf:// address that someone means by owner/name or by a page of the hub, or else "".
func HubAddressFor(location string) string {
	path := publicHub().ReplaceAllString(location, "")
	if endpoint := strings.TrimRight(os.Getenv("HF_ENDPOINT"), "/"); endpoint != "" {
		path = strings.TrimPrefix(path, endpoint+"/")
	}
	if path == location && hubName().MatchString(path) {
		return "hf://" + path
	}
	if end := strings.IndexAny(path, "?#"); end >= 0 {
		path = path[:end]
	}
	found := hubPage().FindStringSubmatch(path)
	if found == nil || strings.HasPrefix(location, path) {
		return ""
	}
	repository, revision, rest := found[1], found[2], found[3]
	if revision != "" && revision != "main" {
		repository += "@" + revision
	}
	return "hf://" + repository + strings.TrimSuffix(rest, "/")
}

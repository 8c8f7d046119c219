package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"tensorfs/cache"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/source/flight"
)

var (
	hubAddress = lazy.Regexp(`^(?:(` + strings.Join(hubKinds, "|") + `)/)?` + // kind
		`([\w.-]+/[\w.-]+)` + // owner/name
		`(?:@(refs/(?:pr/\d+|convert/[\w.-]+)|[^/]+))?` + // revision
		`(?:/(.*))?$`) // path
	hubKinds    = []string{"models", "datasets", "spaces", "kernels", bucketKind}
	commitID    = lazy.Regexp(`^[0-9a-f]{7,64}$`)
	contentHash = lazy.Regexp(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

const (
	bucketKind   = "buckets" // the one kind without commits
	commitDigits = 40
)

// hub is a folder of a repository on the Hugging Face hub.
type hub struct {
	*repository
	folder string // empty, or with its final slash
}

// A repository is seen at one commit.
type repository struct {
	*web
	endpoint   *url.URL
	kind, name string
	shown      string // as the user wrote it
	revision   string
	state      repositoryState

	cache     *cache.Cache
	downloads downloads
	// commitIsKnown is set if the hub need not be asked for the commit. What is cached about a commit never expires.
	commitIsKnown bool
	listings      flight.Group[string, listing]
}

// repositoryState is what the hub says about a revision.
type repositoryState struct {
	Commit       string `json:"sha"` // "" if the hub gives none; each file is then pinned by its ETag
	LastModified string `json:"lastModified"`
	Siblings     []struct {
		Path string `json:"rfilename"`
	} `json:"siblings"` // not all of a large repository's files
}

func locateHub(ctx context.Context, address string, c *cache.Cache, traffic *Traffic) (Site, string, error) {
	r, path, err := parseHub(address, c, traffic)
	if err != nil {
		return nil, "", err
	}
	if r.kind != bucketKind {
		if err := r.pin(ctx, path); err != nil {
			return nil, "", err
		}
	}
	folder, name := splitFolder(path)
	siblings, err := r.list(ctx, folder)
	if err != nil {
		return nil, "", err
	}
	if slices.Contains(siblings.Folders, name) {
		folder += name + "/"
		name = ""
	}
	return &hub{repository: r, folder: folder}, name, nil
}

func parseHub(address string, c *cache.Cache, traffic *Traffic) (_ *repository, path string, _ error) {
	match := hubAddress().FindStringSubmatch(address)
	segments := strings.Split(address, "/")
	// In "datasets/name", the pattern takes the kind for an owner.
	lacksOwner := match != nil && match[1] == "" && slices.Contains(hubKinds, segments[0])
	if match == nil || lacksOwner || slices.Contains(segments, "..") {
		const forms = "hf://[datasets/]owner/repo[@revision][/path], or hf://buckets/owner/bucket[/path]"
		return nil, "", errors.New("write it as " + forms)
	}
	kind, name, path := cmp.Or(match[1], "models"), match[2], match[4]
	if kind == bucketKind && match[3] != "" {
		return nil, "", errors.New("a bucket has no revisions; leave out the @")
	}
	revision, err := url.PathUnescape(cmp.Or(match[3], "main"))
	endpointText := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
	endpoint, endpointErr := url.Parse(strings.TrimRight(endpointText, "/") + "/")
	if err != nil || !fs.ValidPath(revision) || endpointErr != nil || endpoint.Host == "" {
		return nil, "", errors.New("the revision or HF_ENDPOINT is not valid")
	}
	token := newToken()
	r := &repository{
		web: &web{transport: newTransport(traffic), token: token, statusError: token.statusError, opened: time.Now()},

		endpoint: endpoint, kind: kind, name: name, revision: revision,
		shown: "hf://" + strings.TrimSuffix(strings.TrimSuffix(address, path), "/") + "/",
		cache: c, downloads: downloadsOf(kind, name),
	}
	r.listings.Keep = func(err error) bool { return err == nil }
	if isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))) {
		const reason = "the hub is not asked while HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set"
		r.transport.offline = fault.Unreachable("it is not cached, and %s", reason)
	}
	r.base = r.filesURL()
	return r, path, nil
}

// at returns the commit or the revision as a part of a URL's path.
func (r *repository) at() string {
	if r.kind == bucketKind {
		return ""
	}
	return url.PathEscape(cmp.Or(r.state.Commit, r.revision))
}

func (r *repository) filesURL() *url.URL {
	return r.endpoint.JoinPath(strings.TrimPrefix(r.kind, "models"), r.name, "resolve", r.at()+"/")
}

// pin decides on the commit. path is what the user asked for.
func (r *repository) pin(ctx context.Context, path string) (err error) {
	var commit string
	if len(r.revision) == commitDigits && commitID().MatchString(r.revision) {
		commit = r.revision
	} else if r.transport.offline != nil {
		commit = r.lastCommit()
	}
	r.state.Commit = commit
	r.commitIsKnown = commit != ""
	if !r.loadFact("state", &r.state) {
		err = r.fetchState(ctx, path)
		r.state.Commit = cmp.Or(commit, r.state.Commit)
		if err == nil {
			r.storeFact("state", r.state)
			r.storeCommit()
		} else if r.commitIsKnown && errors.Is(err, fault.ErrUnreachable) && r.downloads.has(commit) {
			// Go on offline, with what huggingface_hub has downloaded.
			notCached := fmt.Errorf("it is not cached, and at the start: %w", err)
			r.transport.offline = cmp.Or(r.transport.offline, notCached)
			err = nil
		}
	}
	r.base = r.filesURL()
	return err
}

func (r *repository) fetchState(ctx context.Context, path string) error {
	var state repositoryState
	_, err := r.getJSON(ctx, r.endpoint.JoinPath("api", r.kind, r.name, "revision", r.at()), &state)
	if path != "" && errors.Is(err, fs.ErrNotExist) { // a mirror may serve files but no listings
		var response *http.Response
		response, err = r.describe(ctx, r.url(path), isLinked) //nolint:bodyclose // describe has closed it
		state.Commit = r.hubHeader(response, "X-Repo-Commit")
	}
	if !commitID().MatchString(state.Commit) {
		state.Commit = ""
	}
	r.state = state
	return err
}

// isOffline reports whether err comes of being offline, by choice or not, so that the caches are all there is.
func (r *repository) isOffline(err error) bool {
	hasNoNetwork := r.transport.offline != nil || !r.transport.reached.Load()
	return r.commitIsKnown && hasNoNetwork && errors.Is(err, fault.ErrUnreachable)
}

// hubHeader returns a header from the hub's own responses on the way to response. Other servers are not trusted.
func (r *repository) hubHeader(response *http.Response, key string) (value string) {
	for _, answer := range responseChain(response) { //nolint:bodyclose // only headers are looked at
		if sameHost(answer.Request.URL, r.endpoint) {
			value = cmp.Or(value, answer.Header.Get(key))
		}
	}
	return value
}

// isLinked reports whether a redirect itself describes the file, as the hub's does for a large one.
func isLinked(redirect *http.Response) bool { return linkedSize(redirect) > 0 }

func linkedSize(redirect *http.Response) int64 {
	size, _ := strconv.ParseInt(redirect.Header.Get("X-Linked-Size"), 10, 64)
	return size
}

func (h *hub) Address(path string) string { return h.shown + h.folder + path }

func (h *hub) Up() (_ Site, name string) {
	above, name := splitFolder(h.folder)
	return &hub{repository: h.repository, folder: above}, name
}

// hubFile is what the hub says about a file at a commit.
type hubFile struct {
	Size     int64
	Hash     string
	Modified time.Time
	Hops     int // the redirects on the way to its bytes
}

var errNoSuchFile = notFound("the repository has no such file; check the name")

func (h *hub) Stat(ctx context.Context, path string) (*Object, error) {
	path = h.folder + path
	isListed, err := h.isListed(ctx, path)
	if err != nil {
		return nil, err
	}
	if h.state.Commit == "" {
		return h.web.Stat(ctx, path)
	}
	var file hubFile
	var link *url.URL
	if !h.loadFact("file "+path, &file) {
		if object := h.downloads.find(h.state.Commit, path, hubFile{Size: -1}); h.commitIsKnown && object != nil {
			return object, nil
		}
		file, link, err = h.fetchFileInfo(ctx, path)
		if h.isOffline(err) && !isListed {
			return nil, notFound(err.Error())
		}
		if err != nil {
			return nil, err
		}
		h.storeFact("file "+path, file)
	}
	if object := h.downloads.find(h.state.Commit, path, file); object != nil {
		return object, nil
	}
	// The servers behind the hub give other ETags than the hub, so those are not compared.
	reader := &webReader{
		web:    h.web,
		origin: h.url(path),
		links:  newLinks(file.Hops, link),
		pinned: version{size: file.Size, immutable: true},
	}
	identity := fmt.Sprintf("%s file(%q,%d)", h.identity(), cmp.Or(file.Hash, h.state.Commit+"/"+path), file.Size)
	return &Object{Size: file.Size, ModTime: file.Modified, Identity: identity, Hash: file.Hash, open: reader.open}, nil
}

// identity holds the hub and the repository,
// so that none can get at the cached blocks of another by claiming a hash.
func (r *repository) identity() string {
	return fmt.Sprintf("hub(%q,%q,%q)", Redact(r.endpoint.String()), r.kind, r.name)
}

func (r *repository) fetchFileInfo(ctx context.Context, path string) (file hubFile, link *url.URL, _ error) {
	response, err := r.describe(ctx, r.url(path), isLinked) //nolint:bodyclose // describe has closed it
	if err != nil {
		return file, nil, err
	}
	described, _, _ := versionOf(response)
	file.Size = described.size
	if response.StatusCode/100 == 3 {
		file.Size = linkedSize(response)
	}
	// The ETag of a CDN looks the same, but is another kind of hash.
	tag := r.hubHeader(response, "X-Linked-Etag")
	isFromHub := response.Header.Get("X-Repo-Commit") != "" && sameHost(response.Request.URL, r.endpoint)
	if tag == "" && response.StatusCode/100 == 2 && isFromHub {
		tag = response.Header.Get("ETag")
	}
	tag, _ = cutWeak(tag)
	file.Hash = contentHash().FindString(strings.Trim(tag, `"`))
	committed, _ := time.Parse(time.RFC3339, r.state.LastModified)
	file.Modified = cmp.Or(lastModified(response), committed, r.opened)
	file.Hops, link = linkOf(response)
	return file, link, nil
}

package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	hubAddress = regexp.MustCompile(`^(?:(datasets|spaces|models)/)?([\w.-]+/[\w.-]+)(?:@(refs/(?:pr/\d+|convert/\w+)|[^/]+))?(?:/(.*))?$`)
	commitID   = regexp.MustCompile(`^[0-9a-f]{7,64}$`)
)

// hub is a folder of a repository on the Hugging Face hub, at one commit.
type hub struct {
	*web
	shown  string // the repository, as the user wrote it
	folder string // empty, or with its final slash
	commit string // "" if the hub tells none; each file is then pinned by its ETag
	files  []string
}

func locateHub(ctx context.Context, address string, traffic *Traffic) (Site, string, error) {
	match := hubAddress.FindStringSubmatch(address)
	if match == nil || slices.Contains(strings.Split(address, "/"), "..") {
		return nil, "", errors.New("write it as hf://owner/repo[@revision][/path]")
	}
	kind, repository, path := cmp.Or(match[1], "models"), match[2], match[4]
	revision, err := url.PathUnescape(cmp.Or(match[3], "main"))
	endpoint, endpointErr := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || endpointErr != nil || endpoint.Host == "" {
		return nil, "", errors.New("the revision or HF_ENDPOINT is not valid")
	}
	h := &hub{
		web:   &web{transport: newTransport(traffic), base: endpoint, token: hubToken(), refusal: hubRefusal},
		shown: "hf://" + strings.TrimSuffix(strings.TrimSuffix(address, path), "/") + "/",
	}
	at := func(revision string) *url.URL {
		return endpoint.JoinPath(strings.TrimPrefix(kind, "models"), repository, "resolve", url.PathEscape(revision)+"/")
	}
	err = h.readListing(ctx, endpoint.JoinPath("api", kind, repository, "revision", url.PathEscape(revision)))
	if err != nil && (path == "" || !errors.Is(err, fs.ErrNotExist)) {
		return nil, "", err
	}
	if h.base = at(revision); err != nil { // a mirror may serve files but no listings
		response, err := h.describe(ctx, h.url(path)) //nolint:bodyclose // describe has closed it
		if err != nil {
			return nil, "", err
		}
		for ; response != nil; response = response.Request.Response {
			h.commit = cmp.Or(response.Header.Get("X-Repo-Commit"), h.commit)
		}
	}
	if commitID.MatchString(h.commit) {
		h.base = at(h.commit)
	} else {
		h.commit = ""
	}
	path = strings.TrimSuffix(path, "/")
	if path != "" && slices.ContainsFunc(h.files, func(file string) bool { return strings.HasPrefix(file, path+"/") }) {
		path += "/"
	}
	name := path[strings.LastIndexByte(path, '/')+1:]
	h.folder = strings.TrimSuffix(path, name)
	return h, name, nil
}

func (h *hub) readListing(ctx context.Context, address *url.URL) error {
	type listing struct {
		SHA      string
		Siblings []struct{ Rfilename string }
	}
	found, err := retry(ctx, func(ctx context.Context) (found listing, err error) {
		response, err := h.send(ctx, http.MethodGet, address, "")
		if err != nil {
			return found, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return found, hubRefusal(response)
		}
		text, err := io.ReadAll(io.LimitReader(response.Body, 64<<20))
		if err != nil {
			return found, transient{error: withoutAddress(err)}
		}
		if json.Unmarshal(text, &found) != nil {
			return found, errors.New("the server does not answer as the hub does; check HF_ENDPOINT")
		}
		return found, nil
	})
	for _, sibling := range found.Siblings {
		h.files = append(h.files, sibling.Rfilename)
	}
	slices.Sort(h.files)
	h.commit = found.SHA
	return err
}

func tokenIsDisabled() bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
}

func tokenOfEnvironment() string {
	return strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")))
}

// tokenAdvice says how to have another token sent. Logging in does not help while a variable overrides it.
func tokenAdvice() string {
	advice := "set HF_TOKEN or run `hf auth login`"
	if tokenOfEnvironment() != "" {
		advice = "set HF_TOKEN to a token that may read it"
	}
	if tokenIsDisabled() {
		return "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, and " + advice
	}
	return advice
}

// hubToken looks where huggingface_hub does.
func hubToken() string {
	if tokenIsDisabled() {
		return ""
	}
	caches, _ := os.UserCacheDir()
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(caches, "huggingface"))
	path := cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		path = "$HOME/" + rest
	}
	saved, _ := os.ReadFile(os.ExpandEnv(path)) // most people have none
	return cmp.Or(tokenOfEnvironment(), strings.TrimSpace(string(saved)))
}

func hubRefusal(response *http.Response) error {
	logIn := tokenAdvice()
	switch code, err := response.Header.Get("X-Error-Code"), refusal(response); {
	case code == "GatedRepo":
		return kinded{"the model is gated; accept its terms on its page on the hub, then " + logIn, fs.ErrPermission}
	case code == "RevisionNotFound":
		return kinded{"the repository has no such revision; check the name after the @", fs.ErrNotExist}
	case code == "RepoNotFound":
		return kinded{"the hub has no such repository, or it is private; check the name, or " + logIn, fs.ErrNotExist}
	case errors.Is(err, fs.ErrPermission):
		return kinded{fmt.Sprintf("the hub answers %d: the model is gated or private, or its name is wrong; check the name, or %s", response.StatusCode, logIn), fs.ErrPermission}
	default:
		return err
	}
}

func (h *hub) Address(path string) string { return h.shown + h.folder + path }

func (h *hub) Up() (_ Site, name string) {
	above := *h
	above.folder, name = splitFolder(h.folder)
	return &above, name
}

func (h *hub) List(_ context.Context, path string) (files, folders []string, _ error) {
	if h.files == nil {
		return nil, nil, errors.ErrUnsupported
	}
	for _, file := range h.files {
		if rest, inside := strings.CutPrefix(file, asFolder(h.folder+path)); inside {
			if name, _, deeper := strings.Cut(rest, "/"); deeper {
				folders = append(folders, name)
			} else {
				files = append(files, name)
			}
		}
	}
	return files, slices.Compact(folders), nil
}

// asFolder returns a path as the prefix of those in it.
func asFolder(path string) string { return strings.TrimPrefix(strings.TrimSuffix(path, "/")+"/", "/") }

func (h *hub) Stat(ctx context.Context, path string) (*Object, error) {
	if _, listed := slices.BinarySearch(h.files, h.folder+path); !listed && h.files != nil {
		return nil, kinded{"the repository has no such file; check the name", fs.ErrNotExist}
	}
	address := h.url(h.folder + path)
	response, err := h.describe(ctx, address) //nolint:bodyclose // describe has closed it
	if err != nil {
		return nil, err
	}
	pinned, _ := versionOf(response)
	mark := cmp.Or(h.commit, pinned.tag, rand.Text())
	pinned.immutable = h.commit != "" // the servers behind the hub spell their tags differently
	return h.object(address, response, pinned, mark), nil
}

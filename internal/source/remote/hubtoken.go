package remote

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
)

// isTrue reads a variable's value as huggingface_hub does.
func isTrue(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

// hubPath returns the path that the user chose, or else that of name under HF_HOME.
// It is absolute, as a server leaves its working folder.
func hubPath(chosen, name string) string {
	caches := cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache") // also on macOS, unlike os.UserCacheDir
	path := cmp.Or(chosen, filepath.Join(cmp.Or(os.Getenv("HF_HOME"), filepath.Join(caches, "huggingface")), name))
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		path = "$HOME/" + rest
	}
	path, _ = filepath.Abs(os.ExpandEnv(path))
	return path
}

func tokenIsDisabled() bool { return isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) }

func tokenOfEnvironment() string {
	return strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")))
}

// A token is the user's token for the hub, from where huggingface_hub looks.
type token struct {
	path string
	text atomic.Pointer[string]
}

func newToken() *token {
	t := &token{path: hubPath(os.Getenv("HF_TOKEN_PATH"), "token")}
	t.read()
	return t
}

// read loads the token anew. A saved token expires, and is then replaced by a login or by huggingface_hub.
func (t *token) read() (text string) {
	if !tokenIsDisabled() {
		saved, _ := os.ReadFile(t.path) // most people have none
		text = cmp.Or(tokenOfEnvironment(), strings.TrimSpace(string(saved)))
	}
	t.text.Store(&text)
	return text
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

// statusError returns the error for a response of the hub, or of its CDN, that is no success.
func (t *token) statusError(response *http.Response) error {
	advice := tokenAdvice()
	sent := *t.text.Load()
	detail := response.Header.Get("X-Error-Message")
	if sent != "" {
		detail = strings.ReplaceAll(detail, sent, "TOKEN")
	}
	if detail != "" {
		detail = fmt.Sprintf(" (the hub says %.300q)", Redact(detail))
	}
	err := statusError(response)
	if failure, isTransient := errors.AsType[transient](err); isTransient {
		if response.StatusCode == http.StatusTooManyRequests && sent == "" {
			detail += "; the hub allows more requests with a token, so " + advice
		}
		return transient{error: fmt.Errorf("%w%s", failure.error, detail), wait: failure.wait}
	}
	switch code := response.Header.Get("X-Error-Code"); {
	case code == "GatedRepo":
		return denied("the model is gated; accept its terms on its page on the hub, then " + advice + detail)
	case code == "RevisionNotFound":
		return notFound("the repository has no such revision; check the name after the @" + detail)
	case code == "RepoNotFound":
		return notFound("the hub has no such repository, or it is private; check the name, or " + advice + detail)
	case errors.Is(err, fs.ErrPermission):
		const causes = "the model is gated or private, or its name is wrong; check the name, or "
		return denied(fmt.Sprintf("the hub answers %d: %s", response.StatusCode, causes+advice+detail))
	}
	return fmt.Errorf("%w%s", err, detail)
}

package recipe

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/internal/source/ollama"
	"tensorfs/internal/source/remote"
)

// Anchored returns the recipe with absolute paths, for one who opens models after leaving the working folder.
// It fails for a path that is missing.
func (r *Recipe) Anchored() (*Recipe, error) {
	anchored := new(Recipe)
	for _, s := range r.given {
		before, path := s.splitPath()
		if path != "" {
			absolute, err := filepath.Abs(path)
			if err == nil {
				_, err = os.Stat(absolute)
			}
			if err != nil {
				return nil, fmt.Errorf("--%s: %w", s.flag.Name, err)
			}
			s.value = before + absolute
		}
		_ = anchored.Set(s.flag, s.value) // it was taken once
	}
	return anchored, nil
}

// splitPath returns the local path that the value ends in, if it has one, and what stands before that.
func (s setting) splitPath() (before, path string) {
	if key, text, _ := strings.Cut(s.value, "="); s.flag.Name == "set" && strings.HasPrefix(text, "@") {
		return key + "=@", text[1:]
	}
	if slices.Contains([]string{"config", "average", "lora", "overlay"}, s.flag.Name) && !remote.IsAddress(s.value) && !strings.HasPrefix(s.value, ollama.Scheme) {
		return "", s.value
	}
	return "", ""
}

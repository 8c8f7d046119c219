package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/internal/lazy"
	"tensorfs/internal/recipe"
)

// optionFlags can also be set with -o, since an fstab line has no flags. So can the flags that change the model.
var optionFlags = []string{
	"all", "allow-other", "cache-dir", "cache-size", "max-shard-size", "nest", "no-mmap", "no-verify", "writable",
}

// Commas separate the words of -o, except inside quotes, which SELinux contexts need.
var optionWord = lazy.Regexp(`(?:"[^"]*"|[^,])+`)

// applyOptions sets the flags that -o words name, and returns the other words.
func applyOptions(cmd *cobra.Command, options []string) (others []string, err error) {
	for _, word := range optionWord().FindAllString(strings.Join(options, ","), -1) {
		key, value, hasValue := strings.Cut(word, "=")
		name := strings.ReplaceAll(key, "_", "-")
		changesModel := slices.ContainsFunc(recipe.Flags, func(flag *recipe.Flag) bool { return flag.Name == name })
		if !changesModel && !slices.Contains(optionFlags, name) {
			others = append(others, word)
			continue
		}
		flag := cmd.Flags().Lookup(name)
		if !hasValue {
			value = flag.NoOptDefVal
		}
		if len(value) > 1 && value[0] == '"' {
			value = strings.TrimSuffix(value[1:], `"`)
		}
		if err := flag.Value.Set(value); err != nil {
			return nil, fmt.Errorf("invalid option %q: %w", word, err)
		}
	}
	return others, nil
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tensorfs/internal/cli/daemon"
	"tensorfs/internal/model/load"
	"tensorfs/internal/names"
	"tensorfs/internal/phrase"
	"tensorfs/internal/recipe"
)

// operands checks a command's arguments: the required ones, then any optional
// ones, of which the last may repeat. It reads them from the command's Use line.
func operands(cmd *cobra.Command, args []string) error {
	wanted := strings.Fields(cmd.Use)[1:]
	for i, name := range wanted {
		switch {
		case strings.HasSuffix(name, "...]"):
			return nil
		case i >= len(args) && !strings.HasPrefix(name, "["):
			return fmt.Errorf("missing %s in `%s %s`", name, cmd.Parent().CommandPath(), cmd.Use)
		case i < len(args) && args[i] == "":
			return fmt.Errorf("%s is empty", strings.Trim(name, "[]"))
		}
	}
	if len(args) > len(wanted) {
		return fmt.Errorf("unexpected argument %q", args[len(wanted)])
	}
	return nil
}

// suggestFlag adds the command's nearest flags to the error for an unknown one.
func suggestFlag(cmd *cobra.Command, err error) error {
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](err)
	if !isUnknown {
		return err
	}
	// A long flag with one dash comes as a run of short ones.
	typed, _, _ := strings.Cut(cmp.Or(unknown.GetSpecifiedShortnames(), unknown.GetSpecifiedName()), "=")
	var known []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { known = append(known, flag.Name) })
	if near := names.NearestWords(known, typed); len(near) > 0 {
		return fmt.Errorf("%w; did you mean --%s?", err, strings.Join(near, " or --"))
	}
	return err
}

// sizeFlag is a number of bytes. It is 0 only while unset.
type sizeFlag int64

func (*sizeFlag) Type() string { return "SIZE" }

func (s *sizeFlag) String() string {
	if *s == 0 {
		return ""
	}
	return phrase.Bytes(int64(*s))
}

func (s *sizeFlag) Set(text string) error {
	size, err := parseSize(text)
	if err == nil {
		*s = sizeFlag(max(size, 1))
	}
	return err
}

func parseSize(text string) (int64, error) {
	// A bare letter is a power of 1024, as it is for du and dd.
	if i := len(text) - 1; i > 0 && slices.Contains([]byte("kKmMgGtTpP"), text[i]) {
		text += "iB"
	}
	size, err := humanize.ParseBytes(text)
	// humanize drops commas, and would read 1,5G as 15G.
	if err != nil || size > math.MaxInt64 || strings.Contains(text, ",") {
		return 0, errors.New("give a size such as 512MiB or 8G")
	}
	return int64(size), nil
}

// dirFlag is a folder, made absolute so that it outlasts a change of working folder.
type dirFlag string

func (*dirFlag) Type() string     { return "DIR" }
func (d *dirFlag) String() string { return string(*d) }

func (d *dirFlag) Set(text string) error {
	if text == "" {
		return errors.New("the path is empty")
	}
	dir, err := filepath.Abs(text)
	*d = dirFlag(dir)
	return err
}

// cacheDir returns the value of --cache-dir, which every command takes, or "" for the default.
func cacheDir(cmd *cobra.Command) string { return cmd.Flag("cache-dir").Value.String() }

func loadOptions(cmd *cobra.Command) load.Options { return load.Options{CacheDir: cacheDir(cmd)} }

// recipeFlags gives a command the flags that change a model.
func recipeFlags(cmd *cobra.Command, r *recipe.Recipe) {
	for _, flag := range recipe.Flags {
		set := func(value string) error { return r.Set(flag, value) }
		if flag.IsSwitch() {
			cmd.Flags().BoolFunc(flag.Name, flag.Usage, set)
		} else {
			cmd.Flags().Func(flag.Name, flag.Usage, set)
		}
	}
}

// treeFlags gives mount and serve the flags that they share.
func treeFlags(cmd *cobra.Command, config *daemon.Config) {
	flags := cmd.Flags()
	flags.Var((*sizeFlag)(&config.Model.CacheSize), "cache-size",
		"the cache's limit: 512MiB, 8G (default: the folder's)")
	flags.BoolVar(&config.Model.NoVerify, "no-verify", false, "do not verify checksums")
	flags.BoolVar(&config.Model.NoMmap, "no-mmap", false, "read the source with pread; do not map it")
	flags.Var((*sizeFlag)(&config.FS.MaxShardSize), "max-shard-size", "cut the safetensors view into shards")
	flags.BoolVar(&config.FS.Nest, "nest", false, "let dots in names make folders")
	recipeFlags(cmd, &config.Recipe)
}

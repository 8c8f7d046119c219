package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"tensorfs/formats/zt"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/cli/progressbar"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/convert"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/phrase"
	"tensorfs/internal/recipe"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/layers"
)

func newConvert() *cobra.Command {
	var options convert.Options
	var ztOptions zt.Options
	var changes recipe.Recipe
	cmd := &cobra.Command{
		Use:   "convert SOURCE OUT [GLOB...]",
		Short: "Write a model as .safetensors, .gguf, .zt or a loader's folder",
		Long: `Write a model, or the tensors that match a GLOB, in the format that OUT's
extension names. If OUT ends in a slash, write the folder that the model's loader
takes: safetensors, with the config and tokenizer files. What the target cannot
hold as it is gets a note on standard error. OUT appears whole or not at all.
A finite value that --dtype would make infinite is an error.

SOURCE may also be a tree of .bin and .json files copied from a mount.`,
		Example: `  tensorfs convert model.pt model.safetensors
  tensorfs convert model.gguf out/model.safetensors --max-shard-size 5GB
  tensorfs convert hf://owner/model-FP8 dense/ --dequantize --max-shard-size 5GB
  tensorfs convert base/ model.gguf --lora adapter/ --quantize q4_k_m
  tensorfs convert in.gguf out.gguf --set tokenizer.chat_template=@fixed.jinja
  tensorfs convert model.safetensors model.zt --zt-version 2 --zstd
  tensorfs convert model.zt patched.zt --overlay edits/`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Out = args[1]
			options.HasOverlay = changes.Overlay != ""
			if err := chooseTarget(cmd, &options, &ztOptions); err != nil {
				return exit.Usage.Wrap(err)
			}
			if options.IsGGUF && changes.Quantize == recipe.FP8 {
				return exit.Usage.Wrap(errors.New("a GGUF cannot hold block FP8; give --quantize q8_0"))
			}
			changes.IsForGGUF = options.IsGGUF
			return runConvert(cmd, args[0], &changes, args[2:], options)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.Force, "force", false, "replace OUT if it exists")
	flags.Var((*sizeFlag)(&options.MaxShardSize), "max-shard-size",
		"safetensors: write shards of at most this much data, and an index")
	flags.Func("part", "write only the share `I/N` of the shards, from 1/N to N/N", func(text string) (err error) {
		options.Part, err = parsePart(text)
		return err
	})
	flags.StringVar(&ztOptions.Version, "zt-version", "1.2", "zt: the `VERSION`, 1.2 or 2")
	flags.BoolVar(&ztOptions.Zstd, "zstd", false, "zt: compress; version 2 stays seekable")
	flags.IntVar(&ztOptions.Level, "level", 0, "zt: compress at zstd's level `N`, 1 to 22 (default 3)")
	flags.StringVar(&ztOptions.Digest, "digest", "",
		"zt: none, crc32c or sha256 in 1.2 (default none); none, xxh3 or sha256 in 2 (default xxh3)")
	recipeFlags(cmd, &changes)
	return cmd
}

func parsePart(text string) (convert.Part, error) {
	before, after, _ := strings.Cut(text, "/")
	number, numberErr := strconv.Atoi(before)
	count, countErr := strconv.Atoi(after)
	if numberErr != nil || countErr != nil || number < 1 || number > count {
		return convert.Part{}, errors.New(
			"give a share such as 3/16; the first is 1/16, so add 1 to an index that starts at 0")
	}
	return convert.Part{Number: number, Count: count}, nil
}

func chooseTarget(cmd *cobra.Command, options *convert.Options, ztOptions *zt.Options) error {
	switch extension := strings.ToLower(filepath.Ext(options.Out)); {
	case options.Part.Count > 0 && options.MaxShardSize == 0:
		return errors.New("--part shares out shards, so it needs --max-shard-size")
	case extension == ".gguf" && options.MaxShardSize > 0:
		return errors.New("--max-shard-size is for .safetensors; llama-gguf-split splits a .gguf")
	case extension == ".safetensors" || extension == ".gguf" || options.IsFolder():
		options.IsGGUF = extension == ".gguf"
		for _, flag := range []string{"zt-version", "zstd", "level", "digest"} {
			if cmd.Flags().Changed(flag) {
				return fmt.Errorf("--%s is for .zt, not for %s", flag, cmp.Or(extension, ".safetensors"))
			}
		}
		return nil
	case extension == ".zt":
		if options.MaxShardSize > 0 {
			return errors.New("--max-shard-size is for .safetensors, not for .zt")
		}
		ztOptions.Zstd = ztOptions.Zstd || cmd.Flags().Changed("level")
		options.ZT = ztOptions
		_, err := zt.NewWriter(ztOptions)
		return err
	}
	return fmt.Errorf("%s: OUT must end in .safetensors, .gguf or .zt, or in / for a folder", options.Out)
}

func runConvert(
	cmd *cobra.Command, source string, changes *recipe.Recipe, globs []string, options convert.Options,
) error {
	m, err := open(cmd, source, changes, selectForLoader(globs)...)
	if err != nil {
		return err
	}
	defer m.Close()
	ctx, stop := signal.NotifyContext(cmd.Context(), stopSignals(false)...)
	defer stop()
	signal.Ignore(syscall.SIGXFSZ) // past a limit on file size, a write must fail rather than kill the process
	bar := progressbar.Start(cmd.ErrOrStderr(), "converting")
	options.Progress = bar.Set
	result, err := convert.Run(ctx, m, options)
	bar.Stop()
	if err != nil {
		return convertStatus(err)
	}
	for _, note := range result.Notes {
		warn(cmd, note)
	}
	summary := fmt.Sprint("Wrote ", phrase.Tensors(result.Tensors), " to ", term.Safe(result.File))
	if options.IsGGUF || changes.Quantize == recipe.FP8 { // other formats may not hold ggml's blocks as they are
		summary += ": " + sizeSummary(m, options)
	}
	switch {
	case term.Columns(cmd.OutOrStdout()) > 0:
		cmd.Println(summary)
	case changes.Quantize != "":
		cmd.PrintErrln(summary)
	}
	return nil
}

// selectForLoader returns the transforms of convert's globs, which can remove layers just as --only can.
func selectForLoader(globs []string) []transform.Func {
	if len(globs) == 0 {
		return nil
	}
	var guard layers.Guard
	return []transform.Func{guard.Remember, transform.Select(globs), guard.Check}
}

// sizeSummary gives the size of a GGUF, or else of the tensors, and the bits for each weight.
// Scales count as bits and not as weights, and a GGUF's tokenizer as neither.
func sizeSummary(m *model.Model, options convert.Options) string {
	var size, weights int64
	for _, t := range m.Header().Tensors {
		size += t.Size()
		if code, isCode := m.Facts().Codes[t.Name]; !isCode || code.Values != nil {
			elements, _ := t.Shape.Elements()
			weights += elements
		}
	}
	bits := 8 * float64(size) / float64(max(weights, 1))
	if info, err := os.Stat(options.Out); err == nil && options.IsGGUF {
		size = info.Size()
	}
	summary := fmt.Sprintf("%s, %.2f bits per weight", phrase.Bytes(size), bits)
	if options.Part.Count > 0 {
		return "all parts have " + summary
	}
	return summary
}

func convertStatus(err error) error {
	switch {
	case errors.Is(err, fault.ErrMisuse):
		return exit.Usage.Wrap(err)
	case errors.As(err, new(*convert.SourceError)):
		return exit.Source.Wrap(err)
	}
	return err
}

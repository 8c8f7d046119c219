// Package choose picks the file that stands for the model in a folder. It goes by names where
// they tell enough, and refuses a folder of several models rather than guess.
package choose

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/training"
)

// The stems that libraries load by default.
var usualStems = []string{"model", "pytorch_model", "diffusion_pytorch_model", "tf_model", "flax_model"}

// A Choice is the model of a folder: a file, a training checkpoint or, with neither, a copied mount.
type Choice struct {
	Name           string
	Kind           *training.Kind
	Files, Folders []string // the checkpoint's listing
	Others         []string // the models that were passed over
	IsInPipeline   bool     // the folder that the user gave is a pipeline too
}

// Model picks the model of the reader's folder, and enters the subfolder that has it, if it is in one.
// With prefersAdapter, a PEFT adapter comes before the other weights in its folder.
func Model(reader *shards.Reader, prefersAdapter bool) (Choice, error) {
	c := chooser{Reader: reader, notesBefore: len(reader.Notes), prefersAdapter: prefersAdapter}
	var err error
	if c.Name, err = c.choose(); err == nil && c.Name != "" {
		c.noteSlice(c.Name)
	}
	return c.Choice, err
}

type chooser struct {
	*shards.Reader
	Choice
	looks              int  // into subfolders, for a training checkpoint
	depth, notesBefore int  // only the last subfolder that is entered gets a note
	isUnlistable       bool // as on a web server
	prefersAdapter     bool

	// The listing and the config.json of the present folder. The config may be nil.
	files  []string
	config *config.Object
}

func (c *chooser) choose() (string, error) {
	files, folders, err := c.Folder.List("")
	if errors.Is(err, errors.ErrUnsupported) {
		return c.guess()
	} else if err != nil {
		return "", err
	}
	if c.depth == 0 {
		c.IsInPipeline = IsPipeline(files)
	}
	if !c.Remote && c.isCopiedMount(files) {
		return "", nil
	}
	c.files = slices.Clone(files)
	if named, err := c.readConfig(files); err != nil {
		return "", err
	} else if named != "" {
		pieces, _ := c.NamedBy(named) // an error shows when it is opened
		others := without(slices.Concat(groupByName(files)...), append(pieces, named)...)
		c.Others = append(shards.OnePerSet(others), c.Others...)
		return named, nil
	}
	if err := refuseSlices(files, folders); err != nil && kindOf(files...) == nil {
		return "", err
	}
	kind, others := splitCheckpoint(c.withoutDataState("", files, folders))
	if (kind == nil || kind == tensorflow.Kind) && len(groupByName(files)) == 0 {
		if indexes := c.bundles("", files); kind != nil || len(indexes) > 0 {
			return c.chooseBundle(indexes, files, folders)
		}
	}
	if kind != nil && len(others) == 0 {
		if choose := c.otherModel(files, folders); choose != nil {
			c.passOver(kind, files)
			return choose()
		}
		c.Kind, c.Files, c.Folders = kind, files, folders
		return "", nil
	} else if kind != nil {
		c.passOver(kind, files)
	}
	files = others
	if ranks := parallelSlices(files, nil); ranks != nil && len(groupByName(without(files, ranks...))) > 0 {
		files = without(files, ranks...)
		c.Others = append(c.Others, ranks...)
	}
	const mostLooks = 32 // at remote files whose names tell nothing
	if c.Remote && len(files) > mostLooks {
		files = slices.DeleteFunc(files, func(name string) bool { return detect.ByName(name) == nil })
	}
	groups := groupByName(files)
	if len(groups) == 0 {
		groups = detect.GroupByFormat(files, c.formatByContent, false)
	}
	if len(groups) == 0 {
		return c.descend(files, folders)
	}
	c.noteCheckpointBeside(files, folders)
	return c.pick(groups)
}

// pick returns the model that a loader would take or else the one model of the preferred format.
// It remembers the others.
func (c *chooser) pick(groups [][]string) (string, error) {
	wanted := c.loadersChoice(groups)
	if i := slices.IndexFunc(groups, func(group []string) bool { return slices.Contains(group, wanted) }); i > 0 {
		groups = slices.Concat(groups[i:i+1], groups[:i], groups[i+1:])
	}
	candidates, incomplete := c.withoutShards(groups[0])
	if len(candidates) > 1 {
		best := bestOf(candidates, wanted)
		if best == "" && incomplete != "" {
			return incomplete, nil // the others may be its pieces, and its error names the missing one
		} else if best == "" {
			return "", ambiguous(candidates)
		}
		candidates = append([]string{best}, without(candidates, best)...)
	}
	for _, group := range groups[1:] {
		candidates = append(candidates, shards.OnePerSet(group)...)
	}
	c.Others = slices.Concat(candidates[1:], c.Others)
	return candidates[0], nil
}

// bestOf returns the one of several models in a format whose name stands out, or "".
// wanted is what a loader would take. It is no candidate if it has turned out to be a shard of another.
func bestOf(candidates []string, wanted string) string {
	if slices.Contains(candidates, wanted) && (hasUsualName(wanted) || isAdapterWeights(wanted)) {
		return wanted
	}
	if i := slices.IndexFunc(candidates, hasUsualName); i >= 0 {
		return candidates[i]
	}
	if named := keep(candidates, isLoaderWeights); len(named) == 1 {
		return named[0]
	}
	return ""
}

func (c *chooser) descend(files, folders []string) (string, error) {
	var withModels []string
	for _, folder := range folders {
		if strings.HasPrefix(folder, ".") {
			continue
		}
		files, inner, err := c.Folder.List(folder)
		if isReadFailure(err) {
			return "", fmt.Errorf("%s: %w", folder, err)
		} else if _, files = splitCheckpoint(c.withoutDataState(folder, files, inner)); len(groupByName(files)) > 0 || hasMountFiles(files) {
			withModels = append(withModels, folder)
		}
	}
	if len(withModels) > 0 {
		if tag := c.latestOfZero(files, folders); tag != "" {
			c.Others, withModels = append(c.Others, slices.DeleteFunc(withModels, func(other string) bool { return other == tag })...), []string{tag}
		} else {
			c.noteCheckpointBeside(files, slices.DeleteFunc(slices.Clone(folders), func(folder string) bool { return slices.Contains(withModels, folder) }))
		}
		return c.enter(withModels)
	}
	if folder, err := c.subfolderOfCheckpoint(files, folders); err != nil {
		return "", err
	} else if folder != "" {
		return c.enter([]string{folder})
	}
	return c.chooseLastResort(files, folders)
}

// enter goes on in the only one of these subfolders.
func (c *chooser) enter(folders []string) (string, error) {
	if len(folders) > 1 {
		return "", ambiguous(folders)
	}
	if c.depth++; c.depth > 2*deepestCheckpoint { // a pointer can lead in a circle
		return "", fault.Malformed("its subfolders lead on and on, to no model")
	}
	c.Notes = append(c.Notes[:c.notesBefore], "using the subfolder "+c.Folder.Path(folders[0]))
	c.looks = 0
	if err := c.Folder.Enter(folders[0]); err != nil {
		return "", err
	}
	return c.choose()
}

// noModel points at a file that may be the model in disguise, or that could not be read, if there is one.
func (c *chooser) noModel(files []string) error {
	for _, name := range slices.DeleteFunc(files, detect.IsClutter) {
		var head []byte
		file, err := c.Folder.File(name)
		if err == nil {
			head, err = detect.ReadHead(file)
		}
		if isReadFailure(err) {
			return fmt.Errorf("%s: %w", name, err)
		} else if detect.IsForeign(head) {
			_, err := detect.ByContent(file) // it also looks into archives
			return fmt.Errorf("the folder holds no model file, but %s: %w", name, cmp.Or(err, errNameIt))
		}
	}
	if _, folders, _ := c.Folder.List(""); len(folders) > 0 {
		return fault.Malformed("the folder holds no model file (%s); for models further down, use `ls --all` or `mount --all`", detect.Known())
	}
	return fault.Malformed("the folder holds no model file (%s)", detect.Known())
}

var errNameIt = fault.Malformed("its extension does not show that it is a model; give its own path")

// isReadFailure tells a failure of the disk or the network from a file that is absent or is no model.
func isReadFailure(err error) bool {
	return err != nil && !isAbsent(err) && !errors.Is(err, tensor.ErrMalformed)
}

func ambiguous(candidates []string) error {
	return fault.Malformed("the folder holds several models; name one: %s; or use `ls --all` or `mount --all`", names.Some(candidates))
}

func groupByName(files []string) [][]string { return detect.GroupByFormat(files, detect.ByName, false) }

func (c *chooser) formatByContent(name string) (format *detect.Format) {
	if file, err := c.Folder.File(name); err == nil {
		format, _ = detect.ByContent(file)
	}
	return format
}

func hasUsualName(name string) bool {
	name = strings.TrimSuffix(name, ".index.json")
	return slices.Contains(usualStems, strings.TrimSuffix(name, path.Ext(name)))
}

// withoutShards drops the files that are only a piece of another candidate.
// It also returns a candidate that names a missing file, if there is one.
func (c *chooser) withoutShards(candidates []string) (whole []string, incomplete string) {
	if len(candidates) == 1 {
		return candidates, ""
	}
	pieces, hasUsual := map[string]bool{}, slices.ContainsFunc(candidates, hasUsualName)
	for _, name := range candidates {
		// Beside a model of the usual name, another need not be read to be passed over.
		if _, numbered := shards.First(name); !numbered && (!hasUsual || hasUsualName(name) || path.Ext(name) == ".json") {
			named, err := c.NamedBy(name) // one that cannot be read stays a candidate, and its error shows if it is chosen
			if errors.Is(err, fs.ErrNotExist) {
				incomplete = name
			}
			for _, piece := range named {
				pieces[path.Clean(piece)] = path.Clean(piece) != name
			}
		}
	}
	whole = slices.DeleteFunc(slices.Clone(candidates), func(name string) bool { return pieces[name] })
	if len(whole) == 0 {
		whole = candidates
	}
	return shards.OnePerSet(whole), incomplete
}

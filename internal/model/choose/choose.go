// Package choose picks the file or the training checkpoint that stands for the model in a folder. It goes by names
// where they tell enough, and refuses a folder of several models rather than guess.
//
// In order, it tries: a copied mount; the file that config.json names; a training checkpoint, unless an exported
// model lies with it; the folder's ordinary model files; its subfolders; and the formats of last resort.
package choose

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/sniff"
	"tensorfs/internal/parse/training"
)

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
	c := chooser{Reader: reader, earlierNotes: len(reader.Notes), prefersAdapter: prefersAdapter}
	var err error
	c.Name, err = c.choose()
	if err == nil && c.Name != "" {
		c.noteRank(c.Name)
	}
	return c.Choice, err
}

// A chooser's methods that return a name have made the choice. The name is "" unless the model is a file.
type chooser struct {
	*shards.Reader
	Choice
	prefersAdapter bool
	isUnlistable   bool // as on a web server

	depth        int // how many subfolders have been entered
	listings     int // of subfolders, in the search for a training checkpoint
	earlierNotes int // how many the reader had, so that only the last subfolder that is entered gets one

	// The files and the config.json of the present folder. The config may be nil.
	files  []string
	config *config.Object
}

// maxRemoteReads bounds the remote files or folders that are read only to see what they are. Each takes a request.
const maxRemoteReads = 32

func (c *chooser) choose() (string, error) {
	files, folders, err := c.Folder.List("")
	if errors.Is(err, errors.ErrUnsupported) {
		return c.guess()
	}
	if err != nil {
		return "", err
	}
	if c.depth == 0 {
		c.IsInPipeline = IsPipeline(files)
	}
	if !c.Remote && c.isCopiedMount(files) {
		return "", nil
	}
	c.files = slices.Clone(files)
	named, err := c.readConfig(files)
	if err != nil {
		return "", err
	}
	if named != "" {
		return c.chooseNamed(named), nil
	}

	kind, candidates := splitCheckpoint(c.withoutDataState("", files, folders))
	if kind == nil {
		if err := refuseRanks(files, folders); err != nil {
			return "", err
		}
	}
	if (kind == nil || kind == tensorflow.Kind) && len(groupByName(files)) == 0 {
		if indexes := tensorflow.FindIndexes(c.Folder, "", files); kind != nil || len(indexes) > 0 {
			return c.chooseBundle(indexes, files, folders)
		}
	}
	if kind != nil && len(candidates) == 0 {
		return c.chooseCheckpoint(kind, files, folders)
	}
	if kind != nil {
		c.passOver(kind, files)
	}
	return c.chooseFile(candidates, folders)
}

// chooseFile picks one of these files or, if none is an ordinary model, goes on in the subfolders.
func (c *chooser) chooseFile(files, folders []string) (string, error) {
	if ranks := parallelRanks(files, nil); ranks != nil { // refuseRanks has found a whole model beside them
		files = without(files, ranks...)
		c.Others = append(c.Others, ranks...)
	}
	if c.Remote && len(files) > maxRemoteReads {
		files = keep(files, func(name string) bool { return detect.ByName(name) != nil })
	}
	groups := groupByName(files)
	if len(groups) == 0 {
		groups = c.groupByContent(files)
	}
	if len(groups) == 0 {
		return c.descend(files, folders)
	}
	c.noteCheckpointBeside(files, folders)
	return c.pick(groups)
}

// descend goes on in the subfolder that has a model, or leads to a training checkpoint.
func (c *chooser) descend(files, folders []string) (string, error) {
	var withModels []string
	for _, folder := range folders {
		if isHidden(folder) {
			continue
		}
		innerFiles, innerFolders, err := c.Folder.List(folder)
		if fault.IsReadFailure(err) {
			return "", fmt.Errorf("%s: %w", folder, err)
		}
		_, candidates := splitCheckpoint(c.withoutDataState(folder, innerFiles, innerFolders))
		if len(groupByName(candidates)) > 0 || hasMountFiles(candidates) {
			withModels = append(withModels, folder)
		}
	}
	if len(withModels) > 0 {
		if tag := c.latestOfZero(files, folders); tag != "" {
			c.Others = append(c.Others, without(withModels, tag)...)
			return c.enter(tag)
		}
		c.noteCheckpointBeside(files, without(folders, withModels...))
		return c.enterOnly(withModels)
	}
	folder, err := c.subfolderOfCheckpoint(files, folders)
	if err != nil {
		return "", err
	}
	if folder != "" {
		return c.enter(folder)
	}
	return c.chooseLastResort(files, folders)
}

// enterOnly enters the only one of these subfolders, and refuses several.
func (c *chooser) enterOnly(folders []string) (string, error) {
	if len(folders) > 1 {
		return "", ambiguous(folders)
	}
	return c.enter(folders[0])
}

// enter makes the choice in a subfolder.
func (c *chooser) enter(folder string) (string, error) {
	c.depth++
	if c.depth > 2*maxCheckpointDepth { // a pointer file can lead in a circle
		return "", fault.Malformed("its subfolders lead on and on, to no model")
	}
	c.Notes = append(c.Notes[:c.earlierNotes], "using the subfolder "+c.Folder.Path(folder))
	c.listings = 0
	if err := c.Folder.Enter(folder); err != nil {
		return "", err
	}
	return c.choose()
}

var errNoExtension = fault.Malformed("its extension does not show that it is a model; give its own path")

// noModel is the error for a folder without a model.
// It points at a file that may be the model in another form, or that could not be read, if there is one.
func (c *chooser) noModel(files []string) error {
	for _, name := range files {
		if detect.IsClutter(name) {
			continue
		}
		var head []byte
		file, err := c.Folder.File(name)
		if err == nil {
			head, err = sniff.ReadHead(file)
		}
		if fault.IsReadFailure(err) {
			return fmt.Errorf("%s: %w", name, err)
		}
		if detect.IsForeign(head) {
			_, err := detect.ByContent(file) // it also looks into archives
			return fmt.Errorf("the folder holds no model file, but %s: %w", name, cmp.Or(err, errNoExtension))
		}
	}
	if _, folders, _ := c.Folder.List(""); len(folders) > 0 {
		return fault.Malformed(
			"the folder holds no model file (%s); for models further down, use `ls --all` or `mount --all`",
			detect.Known())
	}
	return fault.Malformed("the folder holds no model file (%s)", detect.Known())
}

func ambiguous(candidates []string) error {
	return fault.Malformed("the folder holds several models; name one: %s; or use `ls --all` or `mount --all`",
		names.Some(candidates))
}

// groupByName returns the ordinary model files by the format of their names, the preferred format first.
func groupByName(files []string) [][]string {
	return detect.GroupByFormat(files, detect.ByName, detect.Ordinary)
}

// groupByContent is [groupByName] for files whose names tell nothing.
func (c *chooser) groupByContent(files []string) [][]string {
	return detect.GroupByFormat(files, c.formatByContent, detect.Ordinary)
}

// formatByContent returns nil for a file that is no model, or cannot be read.
func (c *chooser) formatByContent(name string) (format *detect.Format) {
	if file, err := c.Folder.File(name); err == nil {
		format, _ = detect.ByContent(file)
	}
	return format
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") }

// keep returns a new slice of the names that are wanted.
func keep(names []string, isWanted func(string) bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isWanted(name) })
}

// without returns a new slice of the other names.
func without(names []string, unwanted ...string) []string {
	isUnwanted := make(map[string]bool, len(unwanted))
	for _, name := range unwanted {
		isUnwanted[name] = true
	}
	return keep(names, func(name string) bool { return !isUnwanted[name] })
}

package choose

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/orbax"
	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/training"
)

// File returns the training checkpoint that a file which the user gave stands for, or else just that file.
func File(reader *shards.Reader, name string) (Choice, error) {
	if index, err := tensorflow.IndexFor(reader.Folder, name); index != "" || err != nil {
		return Choice{Name: index, Kind: tensorflow.Kind}, err
	}
	kind := detect.CheckpointOf(name)
	if kind == nil {
		(&chooser{Reader: reader}).noteRank(name)
		return Choice{Name: name}, nil
	}
	if kind.RefuseAlone != nil {
		if err := kind.RefuseAlone(reader.Folder, name); err != nil {
			return Choice{}, err
		}
	}
	if kind.StandsFor == nil || !kind.StandsFor(name) {
		reader.Notes.Addf("%s is only one file of %s; for the model, give its folder",
			reader.Folder.Path(name), kind.Name)
		return Choice{Name: name}, nil
	}
	files, folders, err := reader.Folder.List("")
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		return Choice{Name: name, Kind: kind, Files: []string{name}}, nil
	}
	return Choice{Name: name, Kind: kind, Files: files, Folders: folders}, err
}

// splitCheckpoint returns the kind of checkpoint that a folder is, if any, and those of its files
// that may be a model besides.
func splitCheckpoint(files []string) (kind *training.Kind, others []string) {
	kind = detect.CheckpointOf(files...)
	if kind == nil {
		return nil, files
	}
	return kind, keep(files, func(name string) bool {
		format := detect.ByName(name)
		if kind.Marks(name) || format == nil || format.Priority != detect.Ordinary || detect.IsClutter(name) {
			return false
		}
		mayBeState := kind.HasTorchFiles && format.HoldsTrainerState
		return !mayBeState || hasUsualName(name) || isIndex(name)
	})
}

// A pointer file holds the name or the number of a run's last step.
const (
	latestPointer    = "latest"                            // DeepSpeed's
	iterationPointer = "latest_checkpointed_iteration.txt" // Megatron's and verl's
)

var stepPointers = []string{latestPointer, iterationPointer}

// usualItems are the subfolders in which a step keeps its weights, apart from the optimizer's state and the like.
var usualItems = []string{
	"default", "model", "params", "pytorch_model_fsdp_0", actorFolder, "state", "items", "pytree", "variables",
}

// maxCheckpointDepth allows for a run's folder, its step, and that step's item.
const maxCheckpointDepth = 3

// leadsToCheckpoint reports whether a subfolder is a training checkpoint, or has one at most levels deep.
func (c *chooser) leadsToCheckpoint(folder string, levels int) bool {
	const maxListings = 256 // the folder may be a whole home directory
	c.listings++
	if c.listings > maxListings || isHidden(path.Base(folder)) || orbax.IsUnfinished(folder) {
		return false
	}
	files, folders, _ := c.Folder.List(folder)
	if detect.CheckpointOf(files...) != nil || len(tensorflow.FindIndexes(c.Folder, folder, files)) > 0 ||
		c.isOldOrbax(folder, files) {
		return true
	}
	leads := func(inner string) bool { return c.leadsToCheckpoint(folder+"/"+inner, levels-1) }
	return levels > 1 && slices.ContainsFunc(folders, leads)
}

// subfolderOfCheckpoint returns the subfolder that leads to the checkpoint which the folder stands for, or "".
func (c *chooser) subfolderOfCheckpoint(files, folders []string) (string, error) {
	for _, pointer := range stepPointers {
		if slices.Contains(files, pointer) {
			return c.follow(pointer, folders)
		}
	}
	// From the last step down, so that a long run takes few listings.
	var found []string
	for _, folder := range slices.Backward(slices.SortedFunc(slices.Values(folders), names.Compare)) {
		hasLaterStep := slices.ContainsFunc(found, func(later string) bool { return isSameRun(folder, later) })
		if !hasLaterStep && c.leadsToCheckpoint(folder, maxCheckpointDepth) {
			found = append(found, folder)
		}
	}
	for _, item := range usualItems {
		if slices.Contains(found, item) {
			c.Others = append(c.Others, without(found, item)...)
			return item, nil
		}
	}
	switch len(found) {
	case 0:
		return "", nil
	case 1:
		return found[0], nil
	}
	slices.Reverse(found)
	return "", ambiguous(found)
}

// stepName captures what stands before a step's number. That is nothing or ends in a word for a step,
// since runs, ranks and seeds are numbered too.
var stepName = lazy.Regexp(`(?i)^((?:.*(?:step|checkpoint|ckpt|iter|iteration|epoch)s?[-_=]?)?)\d+$`)

func isStepName(name string) bool { return stepName().MatchString(name) }

// isSameRun reports whether two names are those of steps, and differ only in their number.
func isSameRun(a, b string) bool {
	x, y := stepName().FindStringSubmatch(a), stepName().FindStringSubmatch(b)
	return x != nil && y != nil && x[1] == y[1]
}

// follow returns the subfolder that a pointer file names.
func (c *chooser) follow(pointer string, folders []string) (string, error) {
	text, err := (&training.Folder{Folder: c.Folder}).ReadFile(pointer, limit.NameBytes)
	if err != nil {
		return "", err
	}
	tag := strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
	candidates := []string{tag}
	if step, err := strconv.ParseUint(tag, 10, 63); err == nil && pointer == iterationPointer {
		megatron, verl := fmt.Sprintf("iter_%07d", step), fmt.Sprint("global_step_", step)
		candidates = []string{megatron, verl}
		if c.isUnlistable && c.hasRankFiles(verl, verl+"/"+actorFolder) {
			candidates = []string{verl}
		}
	}
	for _, name := range candidates {
		segments := strings.Split(name, "/")
		isBelow := filepath.IsLocal(name) && !slices.Contains(segments, "..") && segments[0] != "."
		if isBelow && (c.isUnlistable || slices.Contains(folders, segments[0])) {
			return path.Clean(name), nil
		}
	}
	return "", fault.Malformed(
		"its file %s names %.100q, which is not one of its subfolders; give the folder of a step", pointer, tag)
}

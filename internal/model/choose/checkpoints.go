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

	"tensorfs/formats/dcp"
	"tensorfs/formats/deepspeed"
	"tensorfs/formats/orbax"
	"tensorfs/formats/ranks"
	"tensorfs/formats/tensorflow"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/training"
)

// kinds are the training checkpoints. A new one is a package beneath training, and a row here.
var kinds = []*training.Kind{
	dcp.Kind,
	ranks.Kind,
	deepspeed.Kind,
	orbax.Kind,
	tensorflow.Kind,
}

// kindOf returns the kind of checkpoint that these files mark, or nil.
func kindOf(files ...string) *training.Kind {
	for _, kind := range kinds {
		if slices.ContainsFunc(files, kind.Marks) {
			return kind
		}
	}
	return nil
}

// Checkpoint returns the training checkpoint that a file which the user gave stands for, or else just that file.
func Checkpoint(reader *shards.Reader, name string) (Choice, error) {
	if index, err := (&chooser{Reader: reader}).givenBundle(name); index != "" || err != nil {
		return Choice{Name: index, Kind: tensorflow.Kind}, err
	}
	(&chooser{Reader: reader}).noteSlice(name)
	kind := kindOf(name)
	if kind == nil || kind.StandsFor == nil || !kind.StandsFor(name) {
		if kind != nil {
			reader.Notes.Addf("%s is only one file of %s; for the model, give its folder", reader.Folder.Path(name), kind.Name)
		}
		return Choice{Name: name}, nil
	}
	files, folders, err := reader.Folder.List("")
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, fs.ErrPermission) {
		files, err = []string{name}, nil
	}
	return Choice{Name: name, Kind: kind, Files: files, Folders: folders}, err
}

// splitCheckpoint returns the checkpoint that a folder is, and those of its files that may be a model besides.
func splitCheckpoint(files []string) (kind *training.Kind, others []string) {
	if kind = kindOf(files...); kind == nil {
		return nil, files
	}
	return kind, slices.DeleteFunc(slices.Clone(files), func(name string) bool {
		format := detect.ByName(name)
		return kind.Marks(name) || format == nil || format.LastResort || detect.IsClutter(name) ||
			kind.HasTorchFiles && format.Name == "torch" && !hasUsualName(name) && path.Ext(name) != ".json"
	})
}

// stepPointers are the files in which trainers keep the name of their last step.
var stepPointers = []string{"latest", "latest_checkpointed_iteration.txt"}

// usualItems are the names under which a step keeps its weights, apart from the optimizer's state and the like.
var usualItems = []string{"default", "model", "params", "pytorch_model_fsdp_0", "actor", "state", "items", "pytree", "variables"}

// deepestCheckpoint allows for a run's folder, its step, and that step's item.
const deepestCheckpoint = 3

// leadsToCheckpoint reports whether a subfolder is a training checkpoint, or has one within so many levels.
func (c *chooser) leadsToCheckpoint(folder string, levels int) bool {
	const mostLooks = 256 // the folder may be a whole home directory
	if c.looks++; c.looks > mostLooks || path.Base(folder)[0] == '.' || strings.Contains(folder, ".orbax-checkpoint-tmp") {
		return false
	}
	files, folders, _ := c.Folder.List(folder)
	return kindOf(files...) != nil || len(c.bundles(folder, files)) > 0 || c.isOldOrbax(folder, files) ||
		levels > 1 && slices.ContainsFunc(folders, func(inner string) bool { return c.leadsToCheckpoint(folder+"/"+inner, levels-1) })
}

// subfolderOfCheckpoint returns the subfolder that leads to the checkpoint which the folder stands for, or "".
func (c *chooser) subfolderOfCheckpoint(files, folders []string) (string, error) {
	for _, pointer := range stepPointers {
		if slices.Contains(files, pointer) {
			return c.follow(pointer, folders)
		}
	}
	// From the last step down, so that a long run takes few listings.
	folders = slices.Clone(folders)
	slices.SortFunc(folders, func(a, b string) int { return names.Compare(b, a) })
	var found []string
	for _, folder := range folders {
		if !slices.ContainsFunc(found, func(later string) bool { return isSameRun(folder, later) }) && c.leadsToCheckpoint(folder, deepestCheckpoint) {
			found = append(found, folder)
		}
	}
	for _, item := range usualItems {
		if i := slices.Index(found, item); i >= 0 {
			c.Others = append(c.Others, slices.Delete(found, i, i+1)...)
			return item, nil
		}
	}
	if slices.Reverse(found); len(found) > 1 {
		return "", ambiguous(found)
	}
	return strings.Join(found, ""), nil
}

var stepName = lazy.Regexp(`(?i)^((?:.*(?:step|checkpoint|ckpt|iter|iteration|epoch)s?[-_=]?)?)\d+$`)

// isSameRun reports whether two folders are steps that differ only in their number. Runs, ranks and seeds are numbered too.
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
	if step, err := strconv.ParseUint(tag, 10, 63); err == nil && pointer != "latest" {
		candidates = []string{fmt.Sprintf("iter_%07d", step), fmt.Sprint("global_step_", step)} // Megatron's, and verl's
		if c.isUnlistable && c.probesRanks(candidates[1], candidates[1]+"/"+actor) {
			candidates = candidates[1:]
		}
	}
	for _, name := range candidates {
		top, _, _ := strings.Cut(name, "/")
		if filepath.IsLocal(name) && !slices.Contains(strings.Split(name, "/"), "..") && top != "." && (c.isUnlistable || slices.Contains(folders, top)) {
			return path.Clean(name), nil
		}
	}
	return "", fault.Malformed("its file %s names %.100q, which is not one of its subfolders; give the folder of a step", pointer, tag)
}

package companion

import (
	"io"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
)

// A trainerFolder is a further folder in which a trainer keeps the config and tokenizer files of a checkpoint.
type trainerFolder struct {
	folder *source.Folder
	dir    string
}

// trainerFolders returns those of a checkpoint, the nearest first.
func trainerFolders(folder *source.Folder) []trainerFolder {
	further := []trainerFolder{{folder: folder, dir: "huggingface"}}
	_, entered := folder.Given()
	if parent, name := folder.Parent(); name != "" && isRunOf(parent, name, entered != "") {
		further = append(further, trainerFolder{folder: parent})
	}
	return further
}

var isTrainersStep = lazy.Matcher(`^(global_step|pytorch_model_fsdp_)\d+$`)

// isRunOf reports whether parent is a training run's output folder, and not an unrelated folder that happens to hold
// the checkpoint. isGiven says that the user gave a folder above the checkpoint.
func isRunOf(parent *source.Folder, subfolder string, isGiven bool) bool {
	const maxTagBytes = 1024
	var latest []byte
	if file, err := parent.Open("latest"); err == nil {
		latest, _ = io.ReadAll(io.NewSectionReader(file, 0, min(file.Size(), maxTagBytes)))
	}
	tag := strings.TrimSpace(string(latest))
	switch {
	case tag == subfolder:
		return true
	case !isTrainersStep(subfolder):
		return false
	case isGiven || isTrainersStep(tag):
		return true
	}
	_, err := parent.Open("trainer_state.json")
	return err == nil
}

// describesOtherWeights reports whether a file belongs to the model that the trainer exported. That model's tensors
// have other names than the checkpoint's, so the file would be wrong beside it.
func describesOtherWeights(name string) bool { return name == adapterConfig || name == modulesConfig }

// findInTrainerFolders returns the nearest file of that name.
func findInTrainerFolders(further []trainerFolder, name string) (_ model.SideFile, found bool) {
	if describesOtherWeights(name) {
		return model.SideFile{}, false
	}
	for _, t := range further {
		opened := (&finder{folder: t.folder}).open(t.dir, []string{name})
		if file, found := opened[path.Join(t.dir, name)]; found {
			file.Path = name
			return file, true
		}
	}
	return model.SideFile{}, false
}

// addFromTrainerFolders adds the files that found lacks.
func addFromTrainerFolders(found fileSet, further []trainerFolder) {
	for _, t := range further {
		hasTokenizer := found.hasVocabulary() // the files of two tokenizers would load as one
		for _, file := range (&finder{folder: t.folder}).configs(t.dir) {
			file.Path = strings.TrimPrefix(file.Path, t.dir+"/")
			isWanted := !hasTokenizer || slices.Contains(configNames, file.Path) || isCode(file.Path)
			if isWanted && !found.has(file.Path) && !describesOtherWeights(file.Path) {
				found[file.Path] = file
			}
		}
		t.folder.HeadersRead(nil) // turns on readahead for the files just opened
	}
}

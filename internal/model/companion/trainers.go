package companion

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
)

// A home is a further folder in which a trainer keeps the config and tokenizer files of a checkpoint.
type home struct {
	folder *source.Folder
	dir    string
}

// trainersHomes returns a checkpoint's homes, the nearest first.
func trainersHomes(folder *source.Folder) []home {
	homes := []home{{folder, "huggingface"}}
	_, entered := folder.Given()
	if parent, name := folder.Parent(); name != "" && isRunOf(parent, name, entered != "") {
		homes = append(homes, home{parent, ""})
	}
	return homes
}

var isTrainersStep = lazy.Matcher(`^(global_step|pytorch_model_fsdp_)\d+$`)

// isRunOf reports whether parent is plainly the folder that a trainer saved its subfolder into, and not just any above it.
func isRunOf(parent *source.Folder, subfolder string, isGiven bool) bool {
	const maxTagBytes = 1024
	var latest []byte
	if file, err := parent.Open("latest"); err == nil {
		latest, _ = io.ReadAll(io.NewSectionReader(file, 0, min(file.Size(), maxTagBytes)))
	}
	if tag := strings.TrimSpace(string(latest)); tag == subfolder {
		return true
	} else if !isTrainersStep(subfolder) || isGiven || isTrainersStep(tag) {
		return isTrainersStep(subfolder)
	}
	_, err := parent.Open("trainer_state.json")
	return err == nil
}

// describesOtherWeights knows the files that go with what the trainer exported, whose names are not the checkpoint's.
func describesOtherWeights(name string) bool { return name == adapterConfig || name == modulesConfig }

func fromHomes(homes []home, name string) (file model.SideFile, found bool) {
	for i := 0; i < len(homes) && !found && !describesOtherWeights(name); i++ {
		file, found = (&finder{folder: homes[i].folder}).open(homes[i].dir, []string{name})[path.Join(homes[i].dir, name)]
		file.Path = name
	}
	return file, found
}

// addHomes adds the files that found lacks.
func addHomes(found fileSet, homes []home) {
	for _, h := range homes {
		hasTokenizer := slices.ContainsFunc(slices.Collect(maps.Keys(found)), isVocabulary) // the files of two would load as one
		for _, file := range (&finder{folder: h.folder}).configs(h.dir) {
			file.Path = strings.TrimPrefix(file.Path, h.dir+"/")
			isWanted := !hasTokenizer || slices.Contains(configNames, file.Path) || isCode(file.Path)
			if isWanted && !found.has(file.Path) && !describesOtherWeights(file.Path) {
				found[file.Path] = file
			}
		}
		h.folder.HeadersRead(nil)
	}
}

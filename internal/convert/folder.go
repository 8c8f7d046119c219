package convert

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/model/config"
	"tensorfs/internal/vfs/view"
)

// unfinished is the text of a barrier: a file that has the name of the weights while the folder changes.
// Loaders fail on it, whereas a missing file would make them fall back on older weights.
const unfinished = "tensorfs convert was stopped while it changed this folder. Convert again, with --force.\n"

// planFolder writes what the safetensors view shows. No one rename replaces both weights and configs,
// so the first changes make loaders refuse the folder, and the last let them in again.
func (j *job) planFolder() ([]output, error) {
	out := j.options.Out
	sideFiles := j.model.SideFiles()
	names := companion.WeightNames(sideFiles)
	sideOutputs, err := j.planSideFiles(out, sideFiles)
	if err != nil {
		return nil, err
	}
	maxShardSize := j.options.MaxShardSize
	if maxShardSize > 0 && names[0] == companion.AdapterWeights {
		j.notes.add(names[0], "written as one file whatever its size, since PEFT reads no shards")
		maxShardSize = 0
	}
	shards, err := j.planShards(out+names[0], "", maxShardSize, view.PageAligned)
	if err != nil {
		return nil, err
	}
	var barriers, old []output
	subfolders := subfoldersOf(sideFiles)
	folders := folderOutputs(out, subfolders)
	for _, name := range names {
		barriers = append(barriers, textOutput(out+name, unfinished))
	}
	present, fallbacks := companion.Present(out, subfolders)
	if j.options.Part.Count > 0 { // parts put up no barrier, as none knows that it is the last
		present = append(present, fallbacks...)
	} else if len(fallbacks) > 0 {
		j.notes.add(out+fallbacks[0],
			"left as it is, though it may not fit the new configs; loaders prefer the new weights")
	}
	for _, name := range present {
		if !slices.Contains(names, name) {
			old = append(old, output{path: out + name})
		}
	}
	return slices.Concat(folders, barriers, old, sideOutputs, shards, nameWeights(out, names, shards)), nil
}

// subfoldersOf returns the folders that the side files need, each after its parent.
func subfoldersOf(sideFiles []model.SideFile) (dirs []string) {
	for _, file := range sideFiles {
		if file.Kind == model.Folder {
			dirs = append(dirs, file.Path)
		}
		for dir := path.Dir(file.Path); dir != "."; dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

func folderOutputs(out string, subfolders []string) (folders []output) {
	for _, dir := range subfolders {
		folders = append(folders, output{path: out + dir, isFolder: true})
	}
	return folders
}

func (j *job) planSideFiles(out string, sideFiles []model.SideFile) (outputs []output, err error) {
	for _, file := range sideFiles {
		if file.Err != nil {
			return nil, fmt.Errorf("the folder needs %s: %w", file.Path, file.Err)
		} else if file.Kind != model.Stored {
			continue
		}
		if file.Note != "" {
			j.notes.add(out+file.Path, file.Note)
		}
		data := array.Of(file.Part())
		copyFile := func(w io.Writer) error { return j.copyArray(w, data) }
		position := len(outputs)
		if file.Path == config.Name {
			position = 0 // without it, transformers puts an adapter that lies here on another base model
		}
		outputs = slices.Insert(outputs, position, output{path: out + file.Path, size: data.Size, content: copyFile})
	}
	return outputs, nil
}

// nameWeights replaces each barrier by the weights. They are stored once, and further names link to them.
func nameWeights(out string, names []string, shards []output) (outputs []output) {
	linkTo := func(shard output, name string) output {
		return output{path: out + name, link: strings.Repeat("../", strings.Count(name, "/")) + path.Base(shard.path)}
	}
	if len(shards) == 1 {
		for _, name := range names[1:] {
			outputs = append(outputs, linkTo(shards[0], name))
		}
		return outputs
	}
	index := indexOf(names[0], shards)
	linked := map[string]bool{".": true}
	for _, name := range names {
		if dir := path.Dir(name); !linked[dir] { // an index may name only files of its own folder
			linked[dir] = true
			for _, shard := range shards {
				outputs = append(outputs, linkTo(shard, path.Join(dir, path.Base(shard.path))))
			}
		}
		outputs = append(outputs, textOutput(out+name+view.IndexSuffix, index), output{path: out + name})
	}
	return outputs
}

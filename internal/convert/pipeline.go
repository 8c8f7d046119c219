package convert

import (
	"path"
	"slices"

	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/vfs/view"
)

// planPipeline is planFolder for a pipeline, each of whose components has weights of its own.
// Its index is a barrier from the first change to the last.
func (j *job) planPipeline() ([]output, error) {
	out := j.options.Out
	sideFiles := j.model.SideFiles()
	sideOutputs, err := j.planSideFiles(out, sideFiles)
	if err != nil {
		return nil, err
	}
	var old, weights []output
	barriers := []output{textOutput(out+model.PipelineIndex, unfinished)}
	for _, file := range sideFiles {
		if file.Kind != model.Weights {
			continue
		}
		shards, err := j.planShards(out+file.Path, file.Component, j.options.MaxShardSize, view.PageAligned)
		if err != nil {
			return nil, err
		}
		barriers = append(barriers, textOutput(out+file.Path, unfinished))
		named := nameWeights(out+file.Component+"/", []string{path.Base(file.Path)}, shards)
		weights = slices.Concat(weights, shards, named)
	}
	subfolders := subfoldersOf(sideFiles)
	folders := folderOutputs(out, subfolders)
	present, fallbacks := companion.Present(out, subfolders)
	// Fallback weights go too: with any weights at its top, the folder would be taken for that model.
	for _, name := range slices.Concat(present, fallbacks) {
		if !slices.ContainsFunc(barriers, func(barrier output) bool { return barrier.path == out+name }) {
			old = append(old, output{path: out + name})
		}
	}
	i := slices.IndexFunc(sideOutputs, func(file output) bool { return file.path == barriers[0].path })
	index := sideOutputs[i]
	sideOutputs = slices.Delete(sideOutputs, i, i+1)
	return slices.Concat(folders, barriers, old, sideOutputs, weights, []output{index}), nil
}

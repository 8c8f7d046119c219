package convert

import (
	"path"
	"slices"

	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/vfs/view"
)

// planPipeline is planFolder for a pipeline, each of whose components has weights of its own. Its index is the last file to be whole.
func (j *job) planPipeline(options Options) ([]output, error) {
	out, sideFiles := options.Out, j.model.SideFiles()
	beside, err := j.planSideFiles(out, sideFiles)
	if err != nil {
		return nil, err
	}
	var folders, old, weights []output
	barriers := []output{textOutput(out+model.PipelineIndex, unfinished)}
	for _, file := range sideFiles {
		if file.Kind != model.Weights {
			continue
		}
		shards, err := j.planShards(out+file.Path, file.Component, options.MaxShardSize, view.PageAligned)
		if err != nil {
			return nil, err
		}
		barriers = append(barriers, textOutput(out+file.Path, unfinished))
		weights = slices.Concat(weights, shards, nameWeights(out+file.Component+"/", []string{path.Base(file.Path)}, shards))
	}
	subfolders := subfoldersOf(sideFiles)
	for _, dir := range subfolders {
		folders = append(folders, output{path: out + dir, isFolder: true})
	}
	present, fallbacks := companion.Present(out, subfolders)
	for _, name := range slices.Concat(present, fallbacks) { // with weights at its top, the folder would stand for those
		if !slices.ContainsFunc(barriers, func(barrier output) bool { return barrier.path == out+name }) {
			old = append(old, output{path: out + name})
		}
	}
	i := slices.IndexFunc(beside, func(file output) bool { return file.path == barriers[0].path })
	return slices.Concat(folders, barriers, old, beside[:i], beside[i+1:], weights, beside[i:i+1]), nil
}

package choose

import (
	"slices"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/shards"
	"tensorfs/internal/names"
)

// Meta's consolidated.NN.pth and Megatron's mp_rank_NN/ each hold one rank's slice of a model. Every slice has the
// tensors' full names, so it would pass for the model, and only the architecture's code knows how to join them.
var (
	isRankFile   = lazy.Matcher(`^consolidated\.\d+\.(pth|pt|safetensors)$`)
	isRankFolder = lazy.Matcher(`^mp_rank_\d+(_\d+)*$`)
	isLaterRank  = lazy.Matcher(`[1-9]`)
)

// parallelRanks returns a folder's files and subfolders that are slices of one model. Rank 0 alone is a whole model.
func parallelRanks(files, folders []string) []string {
	ranks := slices.Concat(keep(files, isRankFile), keep(folders, isRankFolder))
	if !slices.ContainsFunc(ranks, isLaterRank) {
		return nil
	}
	return ranks
}

// refuseRanks fails for a folder of slices, unless it also holds what can only be a whole model.
func refuseRanks(files, folders []string) error {
	ranks := parallelRanks(files, folders)
	if ranks == nil {
		return nil
	}
	others := without(slices.Concat(groupByName(files)...), ranks...)
	hasWholeModel := len(others) > 0 && !mayBeSideFile(others[0]) || slices.ContainsFunc(others, isLoaderWeights)
	if hasWholeModel {
		return nil
	}
	advice := "merge them with the converter of the model's own framework"
	if len(others) > 0 {
		advice += ", or give the path of another file: " + names.Some(shards.OnePerSet(others))
	}
	return fault.Unsupported("the folder holds the tensor-parallel or pipeline-parallel slices of one model (%s), "+
		"none of which has the whole weights; %s", names.Some(ranks), advice)
}

// noteRank warns if the file that is about to be opened is one of several slices.
func (c *chooser) noteRank(name string) {
	var ranks []string
	if isRankFile(name) {
		files, _, _ := c.Folder.List("") // without a listing, the file's own number may still tell
		ranks = parallelRanks(append(files, name), nil)
	}
	parent, folder := c.Folder.Parent()
	if isRankFolder(folder) {
		_, folders, _ := parent.List("")
		ranks = parallelRanks(nil, append(folders, folder))
	}
	if ranks != nil {
		c.Notes.Addf("%s is only one tensor-parallel or pipeline-parallel slice of a model", c.Folder.Path(name))
	}
}

package choose

import (
	"path"
	"slices"

	"tensorfs/formats/deepspeed"
	"tensorfs/formats/ranks"
)

// A step of verl has its policy in actor/, and the state of its data loader in data.pt.
const actor, dataState = "actor", "data.pt"

// withoutDataState returns a folder's files, less a data loader's state that would pass for its model.
func (c *chooser) withoutDataState(folder string, files, folders []string) []string {
	if !slices.Contains(files, dataState) || !slices.Contains(folders, actor) || !c.leadsToCheckpoint(path.Join(folder, actor), 2) {
		return files
	}
	c.looks = 0 // a long run must not use up the search for its last step
	return slices.DeleteFunc(slices.Clone(files), func(name string) bool { return name == dataState })
}

// probesRanks reports whether one of these folders, which cannot be listed, holds per-rank files.
func (c *chooser) probesRanks(folders ...string) bool {
	var names []string
	for _, folder := range folders {
		for _, probe := range ranks.Kind.Probes {
			names = append(names, folder+"/"+probe)
		}
	}
	return slices.Contains(c.probe(names), nil)
}

// latestOfZero returns the ZeRO checkpoint that the file latest names, or "". It comes before the models
// in other subfolders, such as the rounded weights that DeepSpeed copies into a universal checkpoint.
func (c *chooser) latestOfZero(files, folders []string) string {
	if !slices.Contains(files, stepPointers[0]) {
		return ""
	}
	tag, err := c.follow(stepPointers[0], folders)
	if inner, _, _ := c.Folder.List(tag); err != nil || kindOf(inner...) != deepspeed.Kind {
		return ""
	}
	return tag
}

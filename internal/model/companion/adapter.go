package companion

import (
	"tensorfs/internal/model"
	"tensorfs/internal/source"
)

// AdapterConfigOfRun returns the adapter_config.json that a trainer saved above a checkpoint's folder, unless the
// checkpoint's own side files have one.
// The loader's folder leaves it out, since PEFT cannot load the checkpoint's names.
func AdapterConfigOfRun(folder *source.Folder, own model.SideFileSet) []model.SideFile {
	if _, found := own.SideFile(adapterConfig); found {
		return nil
	}
	for _, t := range trainerFolders(folder) {
		for _, file := range (&finder{folder: t.folder}).open(t.dir, []string{adapterConfig}) {
			file.Path = adapterConfig
			return []model.SideFile{file}
		}
	}
	return nil
}

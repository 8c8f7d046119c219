package model

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
)

var (
	// A shard index, perhaps of a variant: model.safetensors.index.fp16.json.
	indexSuffix = regexp.MustCompile(`\.index(\.[^.]+)?\.json$`)
	// What training saves beside the weights, and dot-files such as macOS's ._model.safetensors.
	notWeights = regexp.MustCompile(`^(\.|(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.)`)
	// The stems that libraries load by default.
	usualStems = []string{"model", "pytorch_model", "diffusion_pytorch_model", "tf_model"}
)

// choose picks the file that stands for the model in the folder, or in its only
// subfolder that has one. It may change m.folder. A copied mount has no such file, and gives "".
func (m *Model) choose() (string, error) {
	files, folders, err := m.folder.List("")
	if errors.Is(err, errors.ErrUnsupported) {
		return m.guess()
	} else if err != nil {
		return "", err
	}
	if !m.IsRemote() && m.isTree(files) {
		return "", nil
	}
	// Beside the pieces, a trainer leaves small files such as common.pt, which are not the model.
	if slices.ContainsFunc(files, isDistributed) && !slices.ContainsFunc(files, isJoinedModel) {
		return "", m.refuseDistributed("")
	}
	const mostLooks = 32 // at remote files whose names tell nothing
	if m.IsRemote() && len(files) > mostLooks {
		files = slices.DeleteFunc(files, func(name string) bool { return anyFormatByName(name) == nil })
	}
	ranks := m.rank(files)
	if len(ranks) == 0 {
		return m.descend(files, folders)
	}
	return m.pick(ranks)
}

// isJoinedModel tells a model that was made of a distributed checkpoint from a file that is a part of one.
func isJoinedModel(name string) bool {
	format := formatByName(name)
	return format != nil && !notWeights.MatchString(name) && (format.name != "torch" || hasUsualName(name) || path.Ext(name) == ".json")
}

// pick returns the one model of the first rank, and remembers the others.
func (m *Model) pick(ranks [][]string) (string, error) {
	candidates, incomplete := m.withoutShards(ranks[0])
	if len(candidates) > 1 {
		usual := slices.IndexFunc(candidates, hasUsualName)
		if usual < 0 && incomplete != "" {
			return incomplete, nil // the others may be its pieces, and its error names the missing one
		} else if usual < 0 {
			return "", ambiguous(candidates)
		}
		candidates = slices.Insert(slices.Delete(slices.Clone(candidates), usual, usual+1), 0, candidates[usual])
	}
	for _, rank := range ranks[1:] {
		candidates = append(candidates, firstShards(rank)...)
	}
	m.others = candidates[1:]
	return candidates[0], nil
}

func (m *Model) descend(files, folders []string) (string, error) {
	var withModels []string
	for _, folder := range folders {
		if strings.HasPrefix(folder, ".") {
			continue
		}
		files, _, err := m.folder.List(folder)
		if isReadFailure(err) {
			return "", fmt.Errorf("%s: %w", folder, err)
		} else if len(group(files, formatByName)) > 0 || hasTreeMark(files) {
			withModels = append(withModels, folder)
		}
	}
	if len(withModels) == 0 {
		return m.chooseLastResort(files, folders)
	}
	return m.enter(withModels)
}

// enter goes on in the only one of these subfolders.
func (m *Model) enter(folders []string) (string, error) {
	if len(folders) > 1 {
		return "", ambiguous(folders)
	}
	m.note("using the subfolder %s", m.folder.Path(folders[0]))
	if err := m.folder.Enter(folders[0]); err != nil {
		return "", err
	}
	return m.choose()
}

// noModel points at a file that may be the model in disguise, or that could not be read, if there is one.
func (m *Model) noModel(files []string) error {
	for _, name := range slices.DeleteFunc(files, notWeights.MatchString) {
		var head []byte
		file, err := m.folder.File(name)
		if err == nil {
			head, err = readHead(file)
		}
		if isReadFailure(err) {
			return fmt.Errorf("%s: %w", name, err)
		} else if len(head) > 0 && foreign(head) != nil {
			_, err := detect(file) // it also looks into archives
			return fmt.Errorf("the folder holds no model file, but %s: %w", name, cmp.Or(err, errNameIt))
		}
	}
	return fault.Malformed("the folder holds no model file (%s)", formatNames())
}

var errNameIt = fault.Malformed("its extension does not show that it is a model; give its own path")

// isReadFailure tells a failure of the disk or the network from a file that is absent or is no model.
func isReadFailure(err error) bool {
	return err != nil && !isAbsent(err) && !errors.Is(err, tensor.ErrMalformed)
}

func ambiguous(candidates []string) error {
	return fault.Malformed("the folder holds several models; name one: %s", someOf(candidates))
}

func someOf(names []string) string {
	const most = 12
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// rank groups a folder's model files by format, the preferred one first.
// Only if no name tells a format are the files opened to see.
func (m *Model) rank(files []string) [][]string {
	if ranks := group(files, formatByName); len(ranks) > 0 {
		return ranks
	}
	return group(files, func(name string) *format {
		file, err := m.folder.File(name)
		if err != nil {
			return nil
		}
		if format, err := detect(file); err == nil && !format.isLastResort() {
			return format
		}
		return nil
	})
}

func group(files []string, formatOf func(name string) *format) (ranks [][]string) {
	byFormat := map[*format][]string{}
	for _, name := range files {
		if !notWeights.MatchString(name) {
			format := formatOf(name)
			byFormat[format] = append(byFormat[format], name)
		}
	}
	for i := range table {
		if names := byFormat[&table[i]]; names != nil {
			ranks = append(ranks, names)
		}
	}
	return ranks
}

func formatByName(name string) *format {
	if format := anyFormatByName(name); format != nil && !format.isLastResort() {
		return format
	}
	return nil
}

func anyFormatByName(name string) *format {
	suffix := strings.ToLower(path.Ext(indexSuffix.ReplaceAllString(name, "")))
	if strings.HasSuffix(name, ".weights.json") { // Keras's index
		suffix = ".h5"
	}
	for i := range table {
		if slices.Contains(table[i].suffixes, suffix) {
			return &table[i]
		}
	}
	return nil
}

func hasUsualName(name string) bool {
	name = strings.TrimSuffix(name, ".index.json")
	return slices.Contains(usualStems, strings.TrimSuffix(name, path.Ext(name)))
}

// withoutShards drops the files that are only a piece of another candidate.
// It also returns a candidate that names a missing file, if there is one.
func (m *Model) withoutShards(candidates []string) (whole []string, incomplete string) {
	if len(candidates) == 1 {
		return candidates, ""
	}
	pieces, hasUsual := map[string]bool{}, slices.ContainsFunc(candidates, hasUsualName)
	for _, name := range candidates {
		// Beside a model of the usual name, another need not be read to be passed over.
		if _, numbered := parseShardName(name); !numbered && (!hasUsual || hasUsualName(name) || path.Ext(name) == ".json") {
			named, err := m.namedBy(name)
			if errors.Is(err, fs.ErrNotExist) {
				incomplete = name
			}
			for _, piece := range named {
				pieces[path.Clean(piece)] = path.Clean(piece) != name
			}
		}
	}
	whole = slices.DeleteFunc(slices.Clone(candidates), func(name string) bool { return pieces[name] })
	if len(whole) == 0 {
		whole = candidates
	}
	return firstShards(whole), incomplete
}

// namedBy returns the files that a candidate names. A candidate that cannot
// be read stays one, and its error shows if it is chosen.
func (m *Model) namedBy(name string) ([]string, error) {
	file, err := m.folder.File(name)
	if err != nil {
		return nil, err
	}
	if path.Ext(name) == ".json" {
		index, err := m.readIndex(file)
		if err != nil {
			return nil, err
		}
		return index.WeightMap.files(), nil
	}
	folder := &watchedFolder{Folder: m.folder}
	_, err = parseFile(file, folder)
	return folder.opened, err
}

type watchedFolder struct {
	tensor.Folder
	opened []string
}

func (d *watchedFolder) Open(name string) (tensor.File, error) {
	d.opened = append(d.opened, name)
	return d.Folder.Open(name)
}

package model_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
)

// stored returns a tensor of bytes in a range of a file.
func stored(name string, file tensor.File, offset, size int64) tensor.Tensor {
	shape := tensor.Shape{size}
	part := tensor.Part{DType: tensor.Uint8, Shape: shape, File: file, Offset: offset, Length: size, Size: size}
	return tensor.Tensor{Name: name, DType: tensor.Uint8, Shape: shape, Layout: tensor.Dense,
		Parts: []tensor.Part{part}}
}

func fileOf(name string, size int) source.File { return source.Made(name, make([]byte, size)) }

func headerOf(tensors ...tensor.Tensor) *tensor.Model { return &tensor.Model{Tensors: tensors} }

func namesOf(header *tensor.Model) (names []string) {
	for _, t := range header.Tensors {
		names = append(names, t.Name)
	}
	return names
}

func wantList(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestTensorsAreSortedAndTheFirstOfANameIsFound(t *testing.T) {
	file := fileOf("f", 3)
	header := headerOf(stored("b", file, 0, 1), stored("a", file, 1, 1), stored("a", file, 2, 1))
	m := model.New(model.Origin{}, model.Change{Header: header})
	wantList(t, "names", namesOf(m.Header()), "a", "a", "b")
	if first, found := m.Find("a"); !found || first.Parts[0].Offset != 1 {
		t.Errorf("found %+v", first)
	}
	if _, found := m.Find("ab"); found {
		t.Error("found a name that is not there")
	}
}

func TestDerivingLeavesTheOriginalAndClosesAll(t *testing.T) {
	var closed []string
	opened := func(name string) model.Change {
		return model.Change{
			Header: headerOf(stored(name, fileOf(name, 1), 0, 1)),
			Notes:  model.Notes{name},
			Close: func() error {
				closed = append(closed, name)
				return errors.New(name)
			},
		}
	}
	base := model.New(model.Origin{}, opened("base"))
	change := opened("change")
	change.With = []*model.Model{model.New(model.Origin{}, opened("other"))}
	derived := base.Derive(change)

	wantList(t, "notes", derived.Notes(), "base", "change", "other")
	wantList(t, "files", derived.Paths(), "base", "other", "change")
	wantList(t, "the original's notes", base.Notes(), "base")
	wantList(t, "the original's tensors", namesOf(base.Header()), "base")

	if err := derived.Borrowed().Derive(model.Change{}).Close(); err != nil || closed != nil {
		t.Errorf("a borrowed model closed %q: %v", closed, err)
	}
	if err := derived.Close(); err == nil || err.Error() != "change\nother\nbase" {
		t.Errorf("closing gave %q", err)
	}
	wantList(t, "closed", closed, "change", "other", "base")
}

func TestAGGUFStaysOneUnderNewFacts(t *testing.T) {
	plain := model.New(model.Origin{}, model.Change{})
	gguf := plain.Derive(model.Change{Facts: &model.Facts{GGUF: &model.GGUF{Restoration: &model.Restoration{}}}})
	derived := gguf.Derive(model.Change{Facts: &model.Facts{Scheme: "x"}})
	if plain.IsGGUF() || plain.HasHFNames() || !derived.IsGGUF() || !derived.HasHFNames() {
		t.Errorf("the facts are %+v and %+v", plain.Facts(), derived.Facts())
	}
}

// listed is a [model.SideFileSet] of fixed files.
type listed []model.SideFile

func (l listed) SideFiles() []model.SideFile { return l }

func (l listed) SideFile(name string) (model.SideFile, bool) {
	i := slices.IndexFunc(l, func(file model.SideFile) bool { return file.Path == name })
	if i < 0 {
		return model.SideFile{}, false
	}
	return l[i], true
}

// sideFile has its version as the name of its file.
func sideFile(path, version string) model.SideFile {
	return model.SideFile{Path: path, File: fileOf(version, 1)}
}

func describeSideFiles(m *model.Model) (lines []string) {
	for _, file := range m.SideFiles() {
		line := file.Path
		if file.File != nil {
			line += "=" + file.File.Name()
		}
		lines = append(lines, line)
	}
	return lines
}

func TestChangesToSideFilesFollowTheWeights(t *testing.T) {
	m := model.New(model.Origin{}, model.Change{SideFiles: listed{
		sideFile("config.json", "old"), sideFile("templates/a", "old"), sideFile("m/config.json", "old"),
		sideFile("other/config.json", "old"), {Path: "m/" + model.WeightsName, Kind: model.Weights},
		{Path: "barred", Kind: model.Removed},
	}})
	noted := sideFile("config.json", "first")
	noted.Note = "a note"
	changed := m.Derive(model.Change{Put: []model.SideFile{noted}}).Derive(model.Change{Put: []model.SideFile{
		sideFile("config.json", "new"), {Path: "templates", Kind: model.Removed}, sideFile("barred", "new"),
	}})
	wantList(t, "side files", describeSideFiles(changed),
		"config.json=new", "m/barred=new", "m/config.json=new", "m/model.safetensors", "other/config.json=old")
	if file, _ := changed.SideFile("config.json"); file.Note != "a note" {
		t.Errorf("the note became %q", file.Note)
	}
	if file, _ := m.SideFile("config.json"); file.File.Name() != "old" {
		t.Error("the original has changed")
	}
}

func TestAComponentIsAModelOfItsOwn(t *testing.T) {
	file := fileOf("f", 3)
	header := headerOf(stored("vae/w", file, 0, 1), stored("vae2/w", file, 1, 1), stored("vae.w", file, 2, 1))
	header.Metadata = map[string]any{"vae/k": "own", "k": "shared", "j": "shared", "vae2/i": "other"}
	origin := model.Origin{Source: "/p/" + model.PipelineIndex, Components: []string{"vae", "vae2"}}
	m := model.New(origin, model.Change{Header: header, SideFiles: listed{
		sideFile(model.PipelineIndex, "index"), sideFile("vae/config.json", "own"), sideFile("vae2/config.json", "x"),
	}})
	vae := m.Component("vae")
	wantList(t, "tensors", namesOf(vae.Header()), "w")
	wantList(t, "side files", describeSideFiles(vae), "config.json=own")
	wantList(t, "the pipeline's tensors", namesOf(m.Header()), "vae.w", "vae/w", "vae2/w")
	if got := fmt.Sprint(vae.Header().Metadata, vae.Source()); got != "map[j:shared k:own]/p/vae" {
		t.Errorf("got %s", got)
	}
	if index := m.SideFiles()[0]; index.Err == nil || !strings.Contains(index.Err.Error(), `"vae.w"`) {
		t.Errorf("a tensor outside the components gives the index the error %v", index.Err)
	}
}

func TestOnlyTheSameRangeOfTheSameFileIsATie(t *testing.T) {
	a, b := fileOf("a", 8), fileOf("b", 8)
	broken := stored("broken", a, 0, 4)
	broken.Parts[0].Err = errors.New("broken")
	got := model.FindTies([]tensor.Tensor{
		stored("first", a, 0, 4), stored("shorter", a, 0, 2), stored("elsewhere", b, 0, 4), stored("tied", a, 0, 4),
		stored("empty", a, 4, 0), stored("empty too", a, 4, 0), broken,
	})
	if want := (model.Ties{0, 1, 2, 0, 4, 5, 6}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestValidate(t *testing.T) {
	main, other := fileOf("main", 4), fileOf("other", 4)
	negative := stored("w", main, 0, 1)
	negative.Shape = tensor.Shape{-1}
	for _, c := range []struct {
		tensors []tensor.Tensor
		kind    error
		says    string
	}{
		{[]tensor.Tensor{stored("a", main, 0, 5), stored("b", main, 5, 4)}, tensor.ErrTruncated, "9"},
		{[]tensor.Tensor{stored("a", other, 2, 4)}, tensor.ErrTruncated, `its file "other"`},
		{[]tensor.Tensor{stored("a", main, math.MaxInt64, 4)}, tensor.ErrMalformed, "overflows"},
		{[]tensor.Tensor{negative}, tensor.ErrMalformed, `tensor "w"`},
	} {
		err := model.Validate(headerOf(c.tensors...), main)
		if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %v with %q", err, c.kind, c.says)
		}
	}

	header := headerOf(stored("sound", main, 0, 4), stored("too short for its type", main, 0, 4))
	header.Tensors[1].Parts[0].DType = tensor.Float32
	if err := model.Validate(header, main); err != nil {
		t.Fatal(err)
	}
	if sound, short := header.Tensors[0].Err(), header.Tensors[1].Err(); sound != nil || short == nil {
		t.Errorf("the tensors have the errors %v and %v", sound, short)
	}
}

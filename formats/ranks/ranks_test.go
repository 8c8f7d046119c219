package ranks_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
)

func file(rank int) string { return fmt.Sprintf("model_world_size_4_rank_%d.pt", rank) }

func TestKnownAnswers(t *testing.T) {
	for _, name := range []string{"ranks/fsdp1", "ranks/fsdp2", "ranks/fsdp2-tp", "ranks/placements",
		"ranks/older-meshes"} {
		m := MustOpen(t, fixture.Path(name))
		WantAnswers(t, m, name)
		report := verify.Run(t.Context(), m.Header(), m.Store(), nil)
		if m.Header().Format != "torch" || len(m.Notes()) > 0 || !report.OK || len(report.Unchecked) > 0 {
			t.Errorf("%s: %s, %q, %+v", name, m.Header().Format, m.Notes(), report)
		}
	}
}

func TestTiesStay(t *testing.T) {
	tensors := MustOpen(t, fixture.Path("ranks/fsdp2")).Header().Tensors
	for i, first := range model.FindTies(tensors) {
		if name := tensors[i].Name; (int(first) != i) != (name == "head.weight") {
			t.Errorf("%s is tied to %s", name, tensors[first].Name)
		}
	}
}

func TestPiecesAreLocatedByMeshNotByFileName(t *testing.T) {
	files := FolderOf(t, "ranks/placements")
	swapped := files.With(Files{file(1): files[file(2)], file(2): files[file(1)]})
	WantAnswers(t, MustOpen(t, swapped.Write(t)), "ranks/placements")
}

func TestRefusals(t *testing.T) {
	files := FolderOf(t, "ranks/fsdp2")
	for words, c := range map[string]struct {
		Files
		kind error
	}{
		file(3):                   {files.With(Files{file(3): nil}), fs.ErrNotExist},
		file(2):                   {files.With(Files{file(2): files[file(2)][:3000]}), tensor.ErrTruncated},
		file(1) + " was saved as": {files.With(Files{file(1): files[file(0)]}), tensor.ErrMalformed},
		file(4):                   {files.With(Files{file(4): files[file(0)]}), tensor.ErrMalformed},
		"several world sizes": {files.With(Files{"model_world_size_1_rank_0.pt": files[file(0)]}),
			tensor.ErrMalformed},
		`"up.bIas", which`: {files.Edited(t, file(1), "up.bias", "up.bIas"), tensor.ErrMalformed},
		"on a mesh of [2]": {files.With(Files{file(1): FolderOf(t, "ranks/fsdp2-tp")[file(1)]}),
			tensor.ErrMalformed},
		`"counts" is int32`: {files.Edited(t, file(1), "torch\nLongStorage", "torch\n.IntStorage"),
			tensor.ErrMalformed},
		`placement "Shark"`: {files.Edited(t, file(1), "\nShard\n", "\nShark\n"), tensor.ErrUnsupported},
		`"QTensor"`: {files.Edited(t, file(0), "\nDTensor\n", "\nQTensor\n"),
			tensor.ErrUnsupported},
		`placement "Sh/rd"`:               {files.Edited(t, file(1), "\nShard\n", "\nSh/rd\n"), tensor.ErrUnsupported},
		"Partial":                         {FolderOf(t, "ranks/refused/partial"), tensor.ErrUnsupported},
		"LOCAL_STATE_DICT":                {FolderOf(t, "ranks/refused/flat"), tensor.ErrUnsupported},
		"plain tensors that differ":       {FolderOf(t, "ranks/refused/plain"), tensor.ErrUnsupported},
		"should equal that in " + file(0): {FolderOf(t, "ranks/refused/submesh"), tensor.ErrMalformed},
	} {
		t.Run(strings.Fields(words)[0], func(t *testing.T) { WantRefusal(t, c.Write(t), c.kind, words) })
	}
}

func TestOneFileAloneGetsANote(t *testing.T) {
	WantNote(t, MustOpen(t, filepath.Join(fixture.Path("ranks/fsdp2"), file(0))), "only one file")
}

func FuzzFiles(f *testing.F) { FuzzFolders(f, "ranks/fsdp1", "ranks/fsdp2-tp", "ranks/placements") }

package names

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
)

func named(names ...string) (tensors []tensor.Tensor) {
	for _, name := range names {
		tensors = append(tensors, tensor.Tensor{Name: name})
	}
	return tensors
}

func TestCompare(t *testing.T) {
	ordered := []string{"", "0", "00", "a", "a.02.x", "a.2.x", "a.2.y", "a.10", "a.99999999999999999999999",
		"a.b", "a1"}
	for i, a := range ordered {
		for j, b := range ordered {
			if got := Compare(a, b); (got < 0) != (i < j) || (got == 0) != (i == j) {
				t.Errorf("Compare(%q, %q) = %d", a, b, got)
			}
		}
	}
}

func TestSelect(t *testing.T) {
	tensors := named("a/b.10", "a/b.2", "w[0]", "x[", "line\nbreak")
	for glob, want := range map[string][]int{
		"a*": {1, 0}, "a?b.?": {1}, "*.[!2]*": {0}, "*[0-9]": {1, 0}, "w[0]": {2}, "x[": {3}, "l*k": {4}, "b": nil,
	} {
		picked, unmatched := Select(tensors, []string{glob})
		if !slices.Equal(picked, want) || (unmatched != nil) != (want == nil) {
			t.Errorf("%q picks %v and gives %v, want %v", glob, picked, unmatched, want)
		}
	}
}

func TestNearestAmongAMillion(t *testing.T) {
	tensors := make([]tensor.Tensor, 1_000_000)
	for i := range tensors {
		tensors[i].Name = fmt.Sprintf("model.layers.%d.weight", i)
	}
	if got := Nearest(namesOf(tensors), "model.layers.765432.wieght"); len(got) == 0 || got[0] != tensors[765432].Name {
		t.Errorf("got %q", got)
	}
}

func TestNearestWithoutPrefix(t *testing.T) {
	tensors := []tensor.Tensor{{Name: "transformer.h.0.ln_1.weight"}, {Name: "wte.weight"}}
	if got := Nearest(namesOf(tensors), "h.0.ln1.weight"); len(got) != 1 || got[0] != tensors[0].Name {
		t.Errorf("got %q", got)
	}
}

func TestUniqueNames(t *testing.T) {
	got := Unique([]string{"a", "a", "a~2", "a", "kept", "\xff", "\xfe"}, "kept")
	if want := []string{"a", "a~3", "a~2", "a~4", "kept~2", "\ufffd", "\ufffd~2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHintPairsRepeatedNamesInOrder(t *testing.T) {
	a := []tensor.Tensor{{Name: "module.w"}, {Name: "module.w"}, {Name: "module.b"}}
	b := []tensor.Tensor{{Name: "b"}, {Name: "w"}, {Name: "w"}}
	for _, sides := range [][2][]tensor.Tensor{{a, b}, {b, a}} {
		_, removed, added := Match(sides[0], sides[1])
		rename, err := ParseRename(SuggestRename(removed, added, 0))
		if err != nil {
			t.Fatal(err)
		}
		renamed := slices.Clone(sides[0])
		for i := range renamed {
			renamed[i].Name = Renames{rename}.Apply(renamed[i].Name)
		}
		pairs, _, _ := Match(renamed, sides[1])
		if len(pairs) != 3 || pairs[1] != (Pair{&renamed[0], &b[1]}) && pairs[1] != (Pair{&renamed[1], &a[0]}) {
			t.Errorf("got %v", pairs)
		}
	}
}

func TestSortByNameIsStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var got []tensor.Tensor
		for i, name := range rapid.SliceOf(rapid.StringMatching("[ab]{0,2}")).Draw(t, "names") {
			got = append(got, tensor.Tensor{Name: name, Shape: tensor.Shape{int64(i)}})
		}
		want := slices.Clone(got)
		slices.SortStableFunc(want, func(a, b tensor.Tensor) int { return strings.Compare(a.Name, b.Name) })
		Sort(got)
		if !slices.EqualFunc(got, want, func(a, b tensor.Tensor) bool { return a.Shape[0] == b.Shape[0] }) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestFindTakesNameThenPartThenPath(t *testing.T) {
	tensors := named("a", "a/b", "s/t")
	tensors[0].Parts, tensors[2].Parts = []tensor.Part{{Name: "b"}, {Name: "c"}}, []tensor.Part{{Name: "u/v"}}
	paths := func(path string) (int, *tensor.Part, bool) { return 2, nil, path == "a/c" || path == "path" }
	for text, want := range map[string]struct {
		at   int
		part *tensor.Part
	}{"a/b": {1, nil}, "a/c": {0, &tensors[0].Parts[1]}, "s/t/u/v": {2, &tensors[2].Parts[0]}, "path": {2, nil}} {
		if got, part, err := Find(tensors, text, paths); got != &tensors[want.at] || part != want.part {
			t.Errorf("%s: got %v, %v, %v", text, got, part, err)
		}
	}
	if _, _, err := Find(tensors, "S/T", paths); !strings.Contains(fmt.Sprint(err), `did you mean "s/t"`) {
		t.Errorf("got %v", err)
	}
}

func TestWordSurvivesAShell(t *testing.T) {
	for _, text := range []string{"/mnt/m", "", "a b", "it's", "a$HOME*b", `\`} {
		got, err := exec.Command("sh", "-c", "printf '<%s>' "+ShellWord(text)).Output()
		if err != nil || string(got) != "<"+text+">" {
			t.Errorf("%q came back as %q, %v", text, got, err)
		}
	}
}

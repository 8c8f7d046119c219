package tree_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
	"tensorfs/internal/vfs/tree"
)

// TestMain gives the properties a fixed seed, which -rapid.seed overrides.
func TestMain(m *testing.M) {
	if err := cmp.Or(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "2000")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// A claim is the reference's tensor or part: a whole path, with no thought for speed.
type claim struct {
	path         string
	rank, tensor int
	data         *tensor.Part // nil for a tensor with parts
}

var reservedAtRoot = []string{".tensorfs", "__index__.json", "__metadata__.json"}

func referenceSegment(s string) string {
	if s == "." || s == ".." {
		return strings.ReplaceAll(s, ".", "%2E")
	}
	return cmp.Or(strings.NewReplacer("\n", "%0A", "/", "%2F").Replace(s), "_")
}

func referencePath(name string, nest bool) (string, int) {
	split := name
	if nest {
		split = strings.ReplaceAll(name, ".", "/")
	}
	var segments []string
	for s := range strings.SplitSeq(split, "/") {
		if s != "" {
			segments = append(segments, referenceSegment(s))
		}
	}
	result := cmp.Or(strings.Join(segments, "/"), "_")
	return result, slices.Index([]string{name, split, result}, result)
}

func firstFree(name string, taken func(string) bool) string {
	for n := 2; ; n++ {
		if candidate := fmt.Sprintf("%s~%d", name, n); !taken(candidate) {
			return candidate
		}
	}
}

// referenceClaims returns the paths that the tensors ask for, and the folders on the way.
func referenceClaims(model *tensor.Model, nest bool) (claims []claim, folders map[string]bool) {
	for i, t := range model.Tensors {
		c := claim{tensor: i}
		c.path, c.rank = referencePath(t.Name, nest)
		if t.Layout == tensor.Dense {
			c.data = &t.Parts[0]
		}
		claims = append(claims, c)
	}
	asked := slices.Clone(claims)
	folders = map[string]bool{}
	for i := range claims {
		if top, rest, deeper := strings.Cut(claims[i].path, "/"); deeper && slices.Contains(reservedAtRoot, top) {
			claims[i].path = firstFree(top, func(name string) bool {
				return slices.ContainsFunc(asked, func(c claim) bool { return strings.HasPrefix(c.path, name+"/") })
			}) + "/" + rest
		}
		for folder := path.Dir(claims[i].path); folder != "."; folder = path.Dir(folder) {
			folders[folder] = true
		}
	}
	return claims, folders
}

// reference returns the claims as settled, and all folders.
func reference(model *tensor.Model, nest bool) (settled []claim, folders map[string]bool) {
	waiting, folders := referenceClaims(model, nest)
	closed := func(name string) bool { return folders[name] || slices.Contains(reservedAtRoot, name) }
	holds := func(claims []claim, name string) bool {
		return slices.ContainsFunc(claims, func(c claim) bool { return c.path == name })
	}
	taken := func(name string) bool {
		return holds(settled, name) || closed(name+".bin") || closed(name+".json") || closed(name+".npy")
	}
	for len(waiting) > 0 {
		slices.SortStableFunc(waiting, func(x, y claim) int {
			return cmp.Or(strings.Count(x.path, "/")-strings.Count(y.path, "/"),
				len(y.path)-len(x.path), x.rank-y.rank, x.tensor-y.tensor)
		})
		c := waiting[0]
		waiting = waiting[1:]
		if taken(c.path) || c.data == nil && slices.Contains(reservedAtRoot, c.path) {
			c.path, c.rank = firstFree(c.path, taken), 2
		}
		settled = append(settled, c)
		if c.data != nil {
			continue
		}
		folders[c.path] = true
		parts := model.Tensors[c.tensor].Parts
		for i := range parts {
			part := claim{c.path + "/" + referenceSegment(parts[i].Name), c.rank, c.tensor, &parts[i]}
			if referenceSegment(parts[i].Name) != parts[i].Name {
				part.rank = 2
			}
			waiting = append(waiting, part)
		}
	}
	return settled, folders
}

func drawModel(t *rapid.T) *tensor.Model {
	pieces := rapid.SampledFrom([]string{
		"a", "/", "a/", "~2", ".", ".bin", ".json", ".npy", "_", "\n", "%0A", ".tensorfs", "__index__",
	})
	names := rapid.Map(rapid.SliceOfN(pieces, 0, 4), func(pieces []string) string { return strings.Join(pieces, "") })
	tensors := rapid.Custom(func(t *rapid.T) tensor.Tensor {
		name := names.Draw(t, "name")
		if !rapid.Bool().Draw(t, "has parts") {
			return dense(name)
		}
		parts := rapid.SliceOfNDistinct(names, 0, 3, rapid.ID).Draw(t, "parts")
		return sparse(name, slices.Sorted(slices.Values(parts))...)
	})
	return newModel(rapid.SliceOfN(tensors, 5, 40).Draw(t, "tensors")...)
}

func TestTreeMatchesReference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		model, nest := drawModel(t), rapid.Bool().Draw(t, "nest")
		files, found := tree.New(model, nest), map[string]tree.Node{}
		walk(t, files, tree.Root, found)
		index := entries(t, files)

		claims, folders := reference(model, nest)
		want := append(slices.Collect(maps.Keys(folders)), "__index__.json", "__metadata__.json")
		for _, c := range claims {
			want = append(want, c.path+".json")
			indexed := index[c.tensor]
			if c.data != nil {
				want = append(want, c.path+".bin")
				if files.Part(resolve(t, files, c.path+".bin")) != c.data {
					t.Fatalf("%q holds another part", c.path)
				}
				if indexed.Parts != nil {
					indexed = indexed.Parts[c.data.Name]
				}
			}
			if indexed.Path != c.path {
				t.Fatalf("the index has %q for %q", indexed.Path, c.path)
			}
		}
		slices.Sort(want)
		if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, want) {
			t.Fatalf("got %q\nwant %q", got, want)
		}
		if nodes := slices.Compact(slices.Sorted(maps.Values(found))); len(nodes) != len(found) {
			t.Fatalf("paths share a node: %v", found)
		}
	})
}

package load_test

import (
	"cmp"
	"slices"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

// Mount tests check these cases in full. This keeps their bytes checked where there is no FUSE.
func TestKnownAnswers(t *testing.T) {
	for _, c := range fixture.Cases(t) {
		t.Run(c.Name, func(t *testing.T) {
			m := MustOpen(t, c.Source)
			for _, want := range c.Tensors {
				i := slices.IndexFunc(m.Header().Tensors, func(t tensor.Tensor) bool { return t.Name == want.Name })
				if i < 0 {
					t.Fatalf("no tensor %q", want.Name)
				}
				if slices.Contains(c.Unreadable, want.Name) {
					continue
				}
				for _, part := range m.Header().Tensors[i].Parts {
					data, err := ReadPart(m, &part)
					if err != nil || fixture.SHA256(data) != cmp.Or(want.SHA256, want.Parts[part.Name].SHA256) {
						t.Errorf("%q %s: wrong bytes, or %v", want.Name, part.Name, err)
					}
				}
			}
		})
	}
}

package transform_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"tensorfs/internal/model"
	"tensorfs/internal/names"
	"tensorfs/internal/test/fixture"
	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here
	"tensorfs/internal/transform"
)

func TestStepsLeaveTheirInputAsItIs(t *testing.T) {
	m := MustOpen(t, Files{
		"w-00001-of-00002.safetensors": ShardOf("a", "1"), "w-00002-of-00002.safetensors": ShardOf("b", "2"),
		"config.json": []byte("{}"),
	}.Write(t))
	closed, config := 0, fixture.File("config.json", nil)
	replaceConfig := func(_ context.Context, m *model.Model) (*model.Model, error) {
		return m.Derive(model.Change{
			Notes: model.Notes{"replaced"},
			Put:   []model.SideFile{{Path: "config.json", File: config}},
			Close: func() error { closed++; return nil },
		}), nil
	}
	last, err := transform.Apply(t.Context(), m, replaceConfig, transform.Select([]string{"a"}),
		transform.Select([]string{"b"}))
	if globs, _ := errors.AsType[names.Unmatched](err); !slices.Equal(globs, names.Unmatched{"b"}) {
		t.Fatalf("got %v", err)
	}
	WantContents(t, last, map[string]string{"a": "1"})
	WantContents(t, m, map[string]string{"a": "1", "b": "2"})
	if last.SideFiles()[0].File != config || m.SideFiles()[0].File == config || len(last.Notes()) != 1 ||
		len(m.Notes()) != 0 {
		t.Errorf("got %v and %q from %v and %q", last.SideFiles(), last.Notes(), m.SideFiles(), m.Notes())
	}
	// convert must not write over a shard whose tensors it leaves out.
	if !slices.Equal(last.Paths(), m.Paths()) || len(m.Paths()) != 2 {
		t.Errorf("got the files %q from %q", last.Paths(), m.Paths())
	}
	if err := last.Close(); err != nil || closed != 1 {
		t.Errorf("closed %d times: %v", closed, err)
	}
	if _, err := ReadPart(m, &m.Header().Tensors[0].Parts[0]); err == nil {
		t.Error("the first model is still open")
	}
}

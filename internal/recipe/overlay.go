package recipe

import (
	"context"
	"fmt"

	"tensorfs/internal/model"
	"tensorfs/internal/transform"
	"tensorfs/internal/vfs/overlay"
)

// castAndSetKeys is the transform of --dtype, --set and --unset.
func (r *Recipe) castAndSetKeys(ctx context.Context, m *model.Model) (*model.Model, error) {
	var transforms []transform.Func
	if r.DType != "" {
		transforms = append(transforms, transform.Cast(r.DType))
	}
	if r.Keys != nil {
		transforms = append(transforms, transform.ChangeKeys(r.Keys, r.becomesGGUF()))
	}
	return transform.Apply(ctx, m, transforms...)
}

// applyOverlay is the transform of --overlay, together with that of --dtype, --set and --unset. Those that the overlay
// was made with run before it, and those that were added later run after it.
func (r *Recipe) applyOverlay(ctx context.Context, m *model.Model) (*model.Model, error) {
	edits, err := overlay.Read(r.Overlay)
	if err != nil {
		return nil, err
	}
	original, added, err := r.splitAtOverlay(ctx, m, edits)
	if err != nil {
		return nil, err
	}
	edited, err := transform.Apply(ctx, m, original.castAndSetKeys, edits.Apply)
	if err != nil {
		return nil, err
	}
	finished, err := added.castAndSetKeys(ctx, edited)
	if err != nil {
		_ = edits.Close()
		return nil, err
	}
	return finished, nil
}

// splitAtOverlay returns the recipe without the flags that were added since the overlay was made, and those flags.
// m is the model before --dtype.
func (r *Recipe) splitAtOverlay(ctx context.Context, m *model.Model, edits *overlay.Overlay) (
	original, added *Recipe, err error,
) {
	original, added = new(*r), &Recipe{IsForGGUF: r.becomesGGUF()}
	original.Quantize = "" // no overlay is made with it
	isDTypeAdded := false
	switch {
	case edits.Journal == nil: // an overlay by hand comes after all flags
	case edits.Journal.HasFlags():
		recorded, err := Parse(edits.Journal.Flags)
		if err != nil {
			return nil, nil, fmt.Errorf("the flags that the overlay %s records: %w", edits.Dir, err)
		}
		isDTypeAdded = recorded.DType == ""
		original.Keys, added.Keys = splitKeys(r.Keys, recorded.Keys)
	case r.DType != "": // schema 1 records no flags, so only the fingerprint shows whether it had --dtype
		cast, err := r.castAndSetKeys(ctx, m)
		if err != nil {
			return nil, nil, err
		}
		wasCast, err := edits.WasMadeOn(ctx, cast)
		if err != nil {
			return nil, nil, err
		}
		isDTypeAdded = !wasCast
	}
	if isDTypeAdded {
		original.DType = ""
		added.DType = r.DType
	}
	return original, added, nil
}

// splitKeys takes the first changes of each key for the recorded ones, as many as there are of those.
func splitKeys(changes, recorded []transform.KeyChange) (original, added []transform.KeyChange) {
	remaining := map[string]int{}
	for _, change := range recorded {
		remaining[change.Key]++
	}
	for _, change := range changes {
		if remaining[change.Key] > 0 {
			remaining[change.Key]--
			original = append(original, change)
		} else {
			added = append(added, change)
		}
	}
	return original, added
}

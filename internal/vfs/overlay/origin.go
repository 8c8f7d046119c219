package overlay

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/fingerprint"
	"tensorfs/internal/names"
	"tensorfs/internal/vfs/overlay/journal"
	"tensorfs/internal/write/jsontext"
)

// OriginOf describes m, and the flags that have made it, for the journal of a new overlay.
func OriginOf(ctx context.Context, m *model.Model) (journal.Origin, error) {
	sum, err := fingerprint.Of(ctx, m)
	if err != nil {
		return journal.Origin{}, err
	}
	settings, err := digestSettings(ctx, m)
	return journal.Origin{Model: sum, Flags: m.JournalFlags(), Settings: settings}, err
}

// digestSettings covers the effect of --config, --set and --unset. They change no tensor, so a fingerprint cannot see
// them. Flags are thus compared by their effect alone, and neither their order nor their paths count.
// Journals store the result, so the text that is hashed must not change.
func digestSettings(ctx context.Context, m *model.Model) (string, error) {
	var settings []string
	if m.Facts().HasGivenConfig {
		text, err := canonicalConfig(ctx, m)
		if err != nil {
			return "", err
		}
		settings = append(settings, "--config "+text)
	}
	for _, change := range m.Facts().KeyChanges {
		value := jsontext.Append(nil, m.Header().Metadata[change.Key])
		settings = append(settings, fmt.Sprintf("%q %s", change.Key, value))
	}
	if settings == nil {
		return "", nil
	}
	slices.Sort(settings)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(settings), "\n")))
	return hex.EncodeToString(sum[:16]), nil
}

// canonicalConfig returns m's config.json as JSON with sorted keys and no spaces. It is "null" if m has none.
func canonicalConfig(ctx context.Context, m *model.Model) (string, error) {
	object, err := config.Read(ctx, m, config.Name)
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(object)
	if err != nil {
		return "", err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber() // no float holds what stands in for Infinity
	var value any
	if err := decoder.Decode(&value); err != nil {
		return "", err
	}
	text, err = json.Marshal(value)
	return string(text), err
}

// WasMadeOn reports whether the overlay belongs to m. One without a journal fits any model.
func (o *Overlay) WasMadeOn(ctx context.Context, m *model.Model) (bool, error) {
	if o.Journal == nil {
		return true, nil
	}
	if !o.Journal.HasFlags() {
		sum, err := schema1Fingerprint(ctx, m)
		return sum == o.Journal.Model, err
	}
	origin, err := OriginOf(ctx, m)
	return origin.Model == o.Journal.Model && origin.Settings == o.Journal.Settings, err
}

// CheckOrigin fails unless [Overlay.WasMadeOn] holds, and gives the original flags.
func (o *Overlay) CheckOrigin(ctx context.Context, m *model.Model) error {
	matches, err := o.WasMadeOn(ctx, m)
	if err != nil || matches {
		return err
	}
	original := "the model and the flags that it was first mounted with"
	if o.Journal.HasFlags() {
		original = "its own model and " + describeFlags(o.Journal.Flags)
	}
	return fault.Misuse("the overlay %s was made on a different model, or with other flags: use it with %s. "+
		"To apply its edits to this model anyway, copy its .bin and .json files, without %s, into another folder",
		o.Dir, original, journal.Name)
}

// describeFlags returns a phrase for an error, with the flags as one types them in a shell.
func describeFlags(flags []string) string {
	if len(flags) == 0 {
		return "no flags that change it"
	}
	var words []string
	for _, word := range flags {
		flag, value, hasValue := strings.Cut(word, "=")
		words = append(words, names.ShellWord(flag))
		if hasValue {
			words = append(words, names.ShellWord(value))
		}
	}
	return "the flags " + strings.Join(words, " ")
}

package lora

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/names"
)

var hubAddress = lazy.Regexp(`^hf://\w[\w.-]{0,95}/\w[\w.-]{0,95}(@\w[\w.-]{0,95})?$`)

// Mention is the transform for a model without --lora. If it is an adapter itself, a note says how to merge it.
func Mention(ctx context.Context, m *model.Model) (*model.Model, error) {
	if !slices.ContainsFunc(m.Header().Tensors, isOfAdapter) {
		return m, nil
	}
	file, _ := config.Read(ctx, m, settingsName) // what is stored can be shown without it
	if file == nil {
		return m, ctx.Err()
	}
	name := file.String("base_model_name_or_path")
	base := "BASE"
	address := strings.TrimSuffix("hf://"+name+"@"+file.String("revision"), "@")
	if hubAddress().MatchString(address) {
		base = address
	}
	note := "this is an adapter"
	if name != "" {
		note += fmt.Sprintf(" for %.200q", name)
	}
	if _, err := parseSettings(file); err != nil {
		note += fmt.Sprintf(", which --lora cannot merge: %v", err)
	} else {
		note += fmt.Sprintf("; to see the merged model, give %s --lora %s", base, names.ShellWord(m.Source()))
	}
	return m.Derive(model.Change{Notes: model.Notes{note}}), nil
}

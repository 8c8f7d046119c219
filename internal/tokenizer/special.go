package tokenizer

import (
	"cmp"
	"fmt"
	"slices"

	"tensorfs/internal/phrase"
)

// roles are the special tokens, by their names in transformers' configs and in a GGUF.
var roles = []struct{ name, key string }{
	{"bos_token", "bos_token_id"},
	{"eos_token", "eos_token_id"},
	{"eot_token", "eot_token_id"},
	{"eom_token", "eom_token_id"},
	{"unk_token", "unknown_token_id"},
	{"sep_token", "seperator_token_id"}, //nolint:misspell // as llama.cpp spells it
	{"pad_token", "padding_token_id"},
	{"mask_token", "mask_token_id"},
}

// llama.cpp stops generating at the tokens with these texts, whatever the keys say.
var (
	turnEnds  = []string{"<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<turn|>", "<EOT>"}
	otherEnds = []string{
		"<|endoftext|>", "<|end_of_text|>", "<|eom_id|>", "<|return|>", "<|call|>", "<eos>", "<|tool_response>",
		"<｜end▁of▁sentence｜>",
	}
)

func (c *converter) roleText(v *vocabulary, role string) string {
	return cmp.Or(c.settings.namedToken(role), v.defaults[role])
}

// setSpecialTokens sets the ids of the tokens with a role, and whether BOS and EOS go around every text.
func (c *converter) setSpecialTokens(v *vocabulary) error {
	ids, err := c.roleIDs(v)
	if err != nil {
		return err
	}
	stops, err := c.settings.tokenIDs("eos_token_id")
	if err != nil {
		return err
	}
	if eos, found := ids["eos_token"]; found {
		stops = slices.Insert(stops, 0, eos)
	} else {
		c.notes.Addf("neither the tokenizer nor the config names an EOS token, so llama.cpp will assume one: "+
			"--set %seos_token_id=ID names it", ggml)
	}
	addsBOS, addsEOS := c.applyFrame(v, ids)
	stops = c.assignStops(v, ids, stops)
	for _, role := range roles {
		if id, found := ids[role.name]; found {
			c.set(ggml+role.key, uint32(id))
		}
	}
	if len(stops) > 1 {
		var list []int32
		for _, id := range stops {
			list = append(list, int32(id))
		}
		c.set(ggml+"eos_token_ids", list) // Ollama's key
	}
	c.set(ggml+"add_bos_token", addsBOS)
	c.set(ggml+"add_eos_token", addsEOS)
	return nil
}

// roleIDs finds each role's token by its text, or else by its id in the model's configs.
func (c *converter) roleIDs(v *vocabulary) (map[string]int, error) {
	ids := map[string]int{}
	for _, role := range roles {
		text := c.roleText(v, role.name)
		if id, isKnown := v.ids[text]; isKnown && text != "" {
			ids[role.name] = id
			continue
		}
		configured, err := c.settings.tokenIDs(role.name + "_id")
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(configured, v.has); i >= 0 {
			ids[role.name] = configured[i]
		}
	}
	return ids, nil
}

// applyFrame reports whether a token goes before and after every text. llama.cpp can only add BOS and EOS, so
// those tokens take these roles.
func (c *converter) applyFrame(v *vocabulary, ids map[string]int) (addsBOS, addsEOS bool) {
	if v.frame == nil {
		addsBOS = c.settings.flag("add_bos_token", v.file == sentencePieceFile || v.file == tekkenFile)
		addsEOS = c.settings.flag("add_eos_token", false)
	} else {
		addsBOS = len(v.frame.before) > 0
		addsEOS = len(v.frame.after) > 0
		if addsBOS {
			ids["bos_token"] = v.frame.before[0]
		}
		if addsEOS {
			ids["eos_token"] = v.frame.after[0]
		}
	}
	_, hasBOS := ids["bos_token"]
	_, hasEOS := ids["eos_token"]
	// Gemma 4 leaves BOS to its chat template, and llama.cpp adds it regardless.
	return (addsBOS || v.algorithm == gemma4BPE) && hasBOS, addsEOS && hasEOS
}

// assignStops makes llama.cpp stop at each of the ids at which transformers stops, and returns those, each once.
// Beside EOS it has only two keys for them, EOT and EOM, so those go first to tokens that it does not know by text.
func (c *converter) assignStops(v *vocabulary, ids map[string]int, configured []int) (stops []int) {
	var unrecognised, recognised []int
	for _, id := range configured {
		if !v.has(id) || slices.Contains(stops, id) {
			continue
		}
		stops = append(stops, id)
		hasRole := func(role string) bool {
			assigned, found := ids[role]
			return found && assigned == id
		}
		switch text := v.tokens[id].text; {
		case hasRole("eos_token") || hasRole("eot_token") || hasRole("eom_token") || slices.Contains(otherEnds, text):
		case slices.Contains(turnEnds, text):
			recognised = append(recognised, id)
		default:
			unrecognised = append(unrecognised, id)
		}
	}
	for _, role := range []string{"eot_token", "eom_token"} {
		if _, isTaken := ids[role]; !isTaken && len(unrecognised) > 0 {
			ids[role] = unrecognised[0]
			unrecognised = unrecognised[1:]
		}
	}
	if _, isTaken := ids["eot_token"]; !isTaken && len(recognised) > 0 {
		ids["eot_token"] = recognised[0]
	}
	if len(unrecognised) > 0 {
		first := fmt.Sprintf("%.100q", v.tokens[unrecognised[0]].text)
		c.notes.Addf("the model has more EOS tokens than a GGUF has keys for, so llama.cpp may not stop at %s",
			phrase.AndOthers(first, len(unrecognised)))
	}
	return stops
}

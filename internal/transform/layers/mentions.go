package layers

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

// The settings of a quantisation name the modules that it leaves out or treats differently, and so may metadata.
// Those mentions must follow the layers: each is dropped, renumbered or repeated.

// quantisationKeys hold such settings in config.json. MLX uses the last.
var quantisationKeys = []string{"quantization_config", "compression_config", "quantization"}

var (
	// mention matches a name, a glob or a regular expression that is about one layer.
	mention = lazy.Regexp(`^(.*?(?:^|\W)(\w*layers?|\w*blocks?|h|blk)\\?\.)(\d{1,6})(\\?\..*|\$?)$`)
	// mayPickLayers matches any other pattern that seems to tell layers apart by their numbers.
	mayPickLayers = lazy.Matcher(`(layers?|blocks?|\bh|blk)\\?\.[(\[?:!=]*\d`)
	// coversAllLayers matches the classes of digits that do not.
	coversAllLayers = strings.NewReplacer("[0-9]+", "*", "[0-9]*", "*")
)

// renumberMention returns what a text becomes: itself if it is not about a layer of the stack.
func (s *selection) renumberMention(text string) ([]string, error) {
	match := mention().FindStringSubmatch(text)
	switch {
	case match == nil && !s.order.keepsNumbers() && arch.IsLanguageStack(text) &&
		mayPickLayers(coversAllLayers.Replace(text)):
		return nil, fmt.Errorf("the pattern %.100q picks layers by their numbers", text)
	case match == nil:
		return []string{text}, nil
	}
	// transformers names a stack differently in memory, so only its last word and its kind must agree.
	before, word, after := match[1], match[2], match[4]
	isOfStack := strings.HasSuffix(s.stack.name, word+".") &&
		arch.IsLanguageStack(strings.ReplaceAll(before, `\`, "")) == arch.IsLanguageStack(s.stack.name)
	if !isOfStack {
		return []string{text}, nil
	}
	number, _ := strconv.Atoi(match[3]) // it has at most six digits
	var texts []string
	for _, position := range s.withExtras.positionsOf(number) {
		texts = append(texts, before+strconv.Itoa(position)+after)
	}
	return texts, nil
}

func (s *selection) renumberQuantisation(settings *config.Object) error {
	for _, key := range quantisationKeys {
		if inner := settings.Object(key); inner != nil {
			if err := s.renumberMentions(inner); err != nil {
				return fmt.Errorf("in its %s, %w", key, err)
			}
			settings.Set(key, inner)
		}
	}
	return nil
}

// renumberMentions edits the keys and the lists of text in an object, and in those within it.
func (s *selection) renumberMentions(settings *config.Object) error {
	const maxDepth = 8
	renumbered, err := s.renumberObject(settings, maxDepth)
	if err == nil {
		*settings = *renumbered
	}
	return err
}

func (s *selection) renumberObject(settings *config.Object, depth int) (*config.Object, error) {
	renumbered := new(config.Object)
	for _, key := range settings.Keys() {
		var value any = settings.Raw(key)
		var texts []string
		var err error
		if inner := settings.Object(key); inner != nil && depth > 0 {
			value, err = s.renumberObject(inner, depth-1)
		} else if settings.Get(key, &texts) == nil && len(texts) > 0 && !slices.Contains(texts, "") {
			value, err = s.renumberList(texts)
		}
		if err != nil {
			return nil, err
		}
		keys, err := s.renumberMention(key)
		if err != nil {
			return nil, err
		}
		for _, newKey := range keys {
			renumbered.Set(newKey, value)
		}
	}
	return renumbered, nil
}

func (s *selection) renumberList(texts []string) ([]string, error) {
	renumbered := []string{}
	for _, text := range texts {
		each, err := s.renumberMention(text)
		if err != nil {
			return nil, err
		}
		renumbered = append(renumbered, each...)
	}
	return renumbered, nil
}

// renumberMetadata returns a copy of the metadata in which keys, lists of names and JSON objects follow the layers.
// What cannot be renumbered stays as it is, since metadata may hold any text.
func (s *selection) renumberMetadata(metadata map[string]any) map[string]any {
	renumbered := make(map[string]any, len(metadata))
	for key, value := range metadata {
		if !strings.HasPrefix(key, "tokenizer.") {
			value = s.renumberValue(value)
		}
		keys, err := s.renumberMention(key)
		if err != nil {
			keys = []string{key}
		}
		for _, newKey := range keys {
			renumbered[newKey] = value
		}
	}
	return renumbered
}

func (s *selection) renumberValue(value any) any {
	switch value := value.(type) {
	case []string:
		if texts, err := s.renumberList(value); err == nil {
			return texts
		}
	case string:
		if !strings.HasPrefix(value, "{") || !mayPickLayers(value) {
			break
		}
		if settings, err := config.Parse([]byte(value)); err == nil && s.renumberMentions(settings) == nil {
			text, _ := settings.MarshalJSON() // it cannot fail
			return string(text)
		}
	}
	return value
}

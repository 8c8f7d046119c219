package tokenizer

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

const (
	templateFile    = "chat_template.jinja"
	templateFolder  = "additional_chat_templates"
	templateKey     = "tokenizer.chat_template"
	defaultTemplate = "default"
)

var notInKey = lazy.Regexp(`[^A-Za-z0-9]`)

// setChatTemplates sets a key for each chat template, and one that lists the names of all but the default.
func (c *converter) setChatTemplates(ctx context.Context) error {
	templates, err := c.readTemplates(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(templates)) {
		if name == defaultTemplate {
			c.set(templateKey, templates[name])
			continue
		}
		suffix := notInKey().ReplaceAllString(name, "_")
		if suffix == "" || slices.Contains(names, suffix) {
			return fault.Unsupported("the chat template %.100q needs a name with other letters or digits, "+
				"to have a key of its own in a GGUF", name)
		}
		names = append(names, suffix)
		c.set(templateKey+"."+suffix, templates[name])
	}
	if len(names) > 0 {
		c.set(templateKey+"s", names)
	}
	return nil
}

// readTemplates returns the templates by name. Files of their own come first, then the tokenizer's config, and
// last the configs of a multimodal model's processor.
func (c *converter) readTemplates(ctx context.Context) (map[string]string, error) {
	templates, err := c.readTemplateFiles(ctx)
	if err != nil || templates[defaultTemplate] != "" {
		return templates, err
	}
	for _, name := range []string{configFile, "chat_template.json", "processor_config.json"} {
		file := c.settings.tokenizer
		if name != configFile {
			file, err = config.Read(ctx, c.model, name)
			if err != nil {
				return nil, err
			}
		}
		configured, err := templatesIn(file)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if len(configured) > 0 {
			maps.Copy(configured, templates)
			return configured, nil
		}
	}
	return templates, nil
}

func (c *converter) readTemplateFiles(ctx context.Context) (map[string]string, error) {
	templates := map[string]string{}
	for _, file := range c.model.SideFiles() {
		name, isJinja := strings.CutSuffix(path.Base(file.Path), ".jinja")
		if file.Path == templateFile {
			name = defaultTemplate
		} else if !isJinja || path.Dir(file.Path) != templateFolder {
			continue
		}
		text, _, err := readFile(ctx, c.model, file.Path)
		if err != nil {
			return nil, err
		}
		if !utf8.Valid(text) {
			return nil, fault.Malformed("%s: it is not UTF-8", file.Path)
		}
		if len(text) > 0 {
			templates[name] = strings.ReplaceAll(string(text), "\r\n", "\n") // as Python reads a text file
		}
	}
	return templates, nil
}

// templatesIn reads a config's chat_template: one template, a list of named ones, or an object of them.
func templatesIn(file *config.Object) (map[string]string, error) {
	const key = "chat_template"
	if !file.Has(key) || file.Text(key) == `""` {
		return nil, nil
	}
	if text := file.String(key); text != "" {
		return map[string]string{defaultTemplate: text}, nil
	}
	templates := map[string]string{}
	var list []struct{ Name, Template string }
	if file.Get(key, &list) != nil && file.Get(key, &templates) != nil {
		return nil, fault.Malformed("%s is neither a template nor a list of named templates", key)
	}
	for _, named := range list {
		templates[named.Name] = named.Template
	}
	return templates, nil
}

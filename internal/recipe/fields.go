package recipe

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/names"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/layers"
)

// A field converts between one field of a [Recipe] and the text of its flag.
type field interface {
	// parse stores a value, which is not empty, or appends it if the flag may be repeated.
	parse(value string) error
	// words returns the command-line words that reproduce the field, or none for its zero value.
	words(flag string) []string
}

type switchField struct{ isOn *bool }

func (f switchField) parse(value string) (err error) {
	*f.isOn, err = strconv.ParseBool(value)
	return err
}

func (f switchField) words(flag string) []string {
	if !*f.isOn {
		return nil
	}
	return []string{flag}
}

// A textField keeps the last value that it was given.
type textField struct{ text *string }

func (f textField) parse(value string) error {
	*f.text = value
	return nil
}

func (f textField) words(flag string) []string { return wordIfSet(flag, *f.text) }

func wordIfSet(flag, value string) []string {
	if value == "" {
		return nil
	}
	return []string{flag + "=" + value}
}

// A singleField refuses a second value.
type singleField struct {
	textField
	noun string // for the error
}

func (f singleField) parse(value string) error {
	if *f.text != "" {
		return fmt.Errorf("give only one %s", f.noun)
	}
	return f.textField.parse(value)
}

type listField struct{ list *[]string }

func (f listField) parse(value string) error {
	*f.list = append(*f.list, value)
	return nil
}

func (f listField) words(flag string) (words []string) {
	for _, value := range *f.list {
		words = append(words, flag+"="+value)
	}
	return words
}

type renamesField struct{ renames *names.Renames }

func (f renamesField) parse(value string) error {
	rename, err := names.ParseRename(value)
	if err != nil {
		return err
	}
	*f.renames = append(*f.renames, rename)
	return nil
}

func (f renamesField) words(flag string) (words []string) {
	for _, rename := range *f.renames {
		words = append(words, flag+"="+rename.Text)
	}
	return words
}

// A numbersField takes numbers that are separated by commas, and may be repeated.
type numbersField struct{ numbers *[]float64 }

func (f numbersField) parse(value string) error {
	for text := range strings.SplitSeq(value, ",") {
		number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || math.IsNaN(number) || math.Abs(number) > math.MaxFloat32 {
			return fmt.Errorf("%q is not a finite number", text)
		}
		*f.numbers = append(*f.numbers, number)
	}
	return nil
}

func (f numbersField) words(flag string) []string {
	var texts []string
	for _, number := range *f.numbers {
		texts = append(texts, strconv.FormatFloat(number, 'g', -1, 64))
	}
	return wordIfSet(flag, strings.Join(texts, ","))
}

type layersField struct{ ranges *layers.Ranges }

func (f layersField) parse(value string) (err error) {
	*f.ranges, err = f.ranges.Append(value)
	return err
}

func (f layersField) words(flag string) []string { return wordIfSet(flag, f.ranges.String()) }

type dtypeField struct{ dtype *tensor.DType }

func (f dtypeField) parse(value string) error {
	switch dtype := tensor.DType(value); dtype {
	case tensor.Float32, tensor.Float16, tensor.BFloat16:
		*f.dtype = dtype
		return nil
	default:
		return errors.New("give float32, float16 or bfloat16")
	}
}

func (f dtypeField) words(flag string) []string { return wordIfSet(flag, string(*f.dtype)) }

// A setKeyField shares its list with an [unsetKeyField], because the order of --set and --unset matters.
// For the same reason it writes the words of both.
type setKeyField struct{ changes *[]transform.KeyChange }

func (f setKeyField) parse(value string) error {
	key, text, found := strings.Cut(value, "=")
	if !found || key == "" || text == "@" {
		return errors.New("give KEY=TEXT or KEY=@FILE")
	}
	change := transform.KeyChange{Key: key, Text: text}
	if path, isFile := strings.CutPrefix(text, "@"); isFile {
		change = transform.KeyChange{Key: key, File: path}
	}
	*f.changes = append(*f.changes, change)
	return nil
}

func (f setKeyField) words(flag string) (words []string) {
	for _, change := range *f.changes {
		switch {
		case change.IsRemoval:
			words = append(words, "--unset="+change.Key)
		case change.File != "":
			words = append(words, flag+"="+change.Key+"=@"+change.File)
		default:
			words = append(words, flag+"="+change.Key+"="+change.Text)
		}
	}
	return words
}

type unsetKeyField struct{ changes *[]transform.KeyChange }

func (f unsetKeyField) parse(value string) error {
	*f.changes = append(*f.changes, transform.KeyChange{Key: value, IsRemoval: true})
	return nil
}

func (unsetKeyField) words(string) []string { return nil }

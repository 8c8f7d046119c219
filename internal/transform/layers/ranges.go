package layers

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tensorfs/internal/arch"
)

// maxLayers bounds a selection, which a short text could otherwise make huge.
const maxLayers = 4096

// A Range is the layers from First to Last, both included.
type Range struct{ First, Last int }

// Ranges are layers in the order in which they are wanted. A layer may repeat.
type Ranges []Range

// Append parses a list such as "0-15,15,20-31", and returns r with those ranges added.
func (r Ranges) Append(text string) (Ranges, error) {
	for item := range strings.SplitSeq(text, ",") {
		firstText, lastText, isRange := strings.Cut(item, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.ParseUint(strings.TrimSpace(firstText), 10, 30)
		last, lastErr := strconv.ParseUint(strings.TrimSpace(lastText), 10, 30)
		if firstErr != nil || lastErr != nil || last < first {
			return nil, fmt.Errorf("%.40q is neither a layer nor a rising range; give a list such as 0-15,15,20-31",
				item)
		}
		r = append(r, Range{First: int(first), Last: int(last)})
	}
	return r, nil
}

// String returns the text that [Ranges.Append] parses.
func (r Ranges) String() string {
	items := make([]string, len(r))
	for i, each := range r {
		items[i] = strconv.Itoa(each.First)
		if each.Last != each.First {
			items[i] += "-" + strconv.Itoa(each.Last)
		}
	}
	return strings.Join(items, ",")
}

// An order has, for each layer of the new model, the number that it had in the old one.
type order []int

// expand lists the layers. It fails for one that the stack lacks, or that is not among its first count.
func (r Ranges) expand(s *stack, count int) (layers order, _ error) {
	for _, each := range r {
		for number := each.First; number <= each.Last; number++ {
			if !s.numbers[number] || number >= count {
				return nil, fmt.Errorf("there is no layer %d; the model has %s", number, s.describe(count))
			}
			if len(layers) == maxLayers {
				return nil, fmt.Errorf("it lists more than %d layers", maxLayers)
			}
			layers = append(layers, number)
		}
	}
	return layers, nil
}

// positionsOf returns the new numbers of an old layer.
func (o order) positionsOf(old int) (positions []int) {
	for position, number := range o {
		if number == old {
			positions = append(positions, position)
		}
	}
	return positions
}

// keeps reports whether each layer's new number has the same property as its old one.
func keeps[T comparable](o order, property func(number int) T) bool {
	for position, number := range o {
		if property(position) != property(number) {
			return false
		}
	}
	return true
}

// keepsNumbers reports whether layers are only cut from the end.
func (o order) keepsNumbers() bool { return keeps(o, func(number int) int { return number }) }

// keepsPeriod reports whether a setting in the role Period or LastOfPeriod stays right.
func (o order) keepsPeriod(role arch.LayerRole, period int) bool {
	return keeps(o, func(number int) int { return phaseOf(role, period, number) })
}

// phaseOf returns a value that is equal for the layers which such a setting makes alike.
func phaseOf(role arch.LayerRole, period, number int) int {
	if period <= 1 || role == arch.LastOfPeriod && !arch.IsLastOfPeriod(number, period) {
		return 0
	}
	return number % period
}

// countLeading returns how many layers are among the old model's first n, and whether they still come first.
func (o order) countLeading(n int) (count int, areFirst bool) {
	for count < len(o) && o[count] < n {
		count++
	}
	return count, !slices.ContainsFunc(o[count:], func(number int) bool { return number < n })
}

// checkReuse fails if a per-layer list says that a layer reuses the work of one that it would no longer follow.
func (o order) checkReuse(key string, itemOf func(number int) string) error {
	for position, number := range o {
		followsSameLayer := position > 0 && o[position-1] == number-1
		if !followsSameLayer && arch.ReusesEarlierLayer(key, itemOf(number)) {
			return fmt.Errorf("so layer %d must still follow layer %d", number, number-1)
		}
	}
	return nil
}

// pick returns the items of a per-layer list in the new order. Those past the first count stay at the end.
func pick[T any](o order, list []T, count int) []T {
	picked := make([]T, len(o))
	for position, number := range o {
		picked[position] = list[number]
	}
	return append(picked, list[count:]...)
}

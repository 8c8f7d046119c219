package chunks

// advance moves at to the next place within bounds, in C order. It reports false after the last.
func advance(at, bounds []int64) bool {
	for i := len(at) - 1; i >= 0; i-- {
		if at[i]++; at[i] < bounds[i] {
			return true
		}
		at[i] = 0
	}
	return false
}

func dot(a, b []int64) (sum int64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

// runs calls move for each stretch of a box that is contiguous in two C-order arrays, in order. The offsets are
// bytes from the box's corner in the arrays, whose strides are given.
func runs(extent, fromStrides, toStrides []int64, move func(from, to, length int64) error) error {
	outer := len(extent) - 1
	length := extent[outer] * fromStrides[outer]
	for outer > 0 && fromStrides[outer-1] == length && toStrides[outer-1] == length {
		outer--
		length *= extent[outer]
	}
	at := make([]int64, outer)
	for more := true; more; more = advance(at, extent) {
		if err := move(dot(at, fromStrides), dot(at, toStrides), length); err != nil {
			return err
		}
	}
	return nil
}

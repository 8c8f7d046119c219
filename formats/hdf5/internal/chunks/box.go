package chunks

// advance moves at to the next position within bounds, in C order. It reports false after the last.
func advance(at, bounds []int64) bool {
	for i := len(at) - 1; i >= 0; i-- {
		at[i]++
		if at[i] < bounds[i] {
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

// runs calls move, in order, for each range of a box that is contiguous in both of two C-order arrays. from and to are
// byte offsets from the box's corner in the arrays with those strides.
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

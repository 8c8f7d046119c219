package numeric

// Transpose writes the columns of src as the rows of dst. Elements are width bytes wide, and strides count bytes.
func Transpose(dst, src []byte, dstStride, srcStride, rows, columns, width int) {
	var doneRows, doneColumns int
	if width < len(vector.transpose) && vector.transpose[width] != nil && rows >= 8 && columns >= 8 {
		_, _ = dst[(columns-1)*dstStride+rows*width-1], src[(rows-1)*srcStride+columns*width-1]
		doneRows, doneColumns = rows&^7, columns&^7
		vector.transpose[width](&dst[0], &src[0], dstStride, srcStride, doneRows, doneColumns)
	}
	for column := range columns {
		first := 0
		if column < doneColumns {
			first = doneRows
		}
		if first < rows {
			gather(dst[column*dstStride:][first*width:rows*width], src[first*srcStride+column*width:], srcStride, width)
		}
	}
}

// gather fills dst with elements that lie stride bytes apart.
func gather(dst, src []byte, stride, width int) {
	switch width {
	case 1:
		for i := range dst {
			dst[i] = src[i*stride]
		}
	case 2:
		for to, from := 0, 0; to < len(dst); to, from = to+2, from+stride {
			*(*[2]byte)(dst[to : to+2]) = [2]byte(src[from : from+2])
		}
	case 4:
		for to, from := 0, 0; to < len(dst); to, from = to+4, from+stride {
			*(*[4]byte)(dst[to : to+4]) = [4]byte(src[from : from+4])
		}
	default:
		for to, from := 0, 0; to < len(dst); to, from = to+width, from+stride {
			copy(dst[to:to+width], src[from:])
		}
	}
}

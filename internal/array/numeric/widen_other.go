//go:build !amd64

package numeric

func fromFloat16(dst []float32, src []byte) { portableFloat16(dst, src) }

func fromBFloat16(dst []float32, src []byte) { portableBFloat16(dst, src) }

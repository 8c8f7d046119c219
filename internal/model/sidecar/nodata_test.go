package sidecar_test

import (
	"errors"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/sidecar"
)

func TestAStoredErrorKeepsItsReason(t *testing.T) {
	for text, isNoData := range map[string]bool{
		"it was saved from the meta device, without data":          true,
		"it was exported from a fake or meta tensor, without data": true,
		"its dataspace is null, so it holds no array":              true,
		"its layout, number 2, is not strided":                     false,
	} {
		err := (&sidecar.Sidecar{Error: text}).Err()
		if !errors.Is(err, tensor.ErrUnsupported) || errors.Is(err, fault.ErrNoData) != isNoData {
			t.Errorf("%q gives %#v", text, err)
		}
	}
}
